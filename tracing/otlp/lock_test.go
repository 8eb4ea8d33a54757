package otlp_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
)

func lock(t *testing.T, times int) {
	t.Helper()
	locker, err := guard.New(redistest.Start(t).Client(t))
	if err != nil {
		t.Fatal(err)
	}
	ran := 0
	for range times {
		if err := guard.Run(t.Context(), "k", func(context.Context) error { ran++; return nil }, guard.WithLocker(locker)); err != nil {
			t.Fatal(err)
		}
	}
	if err := locker.Shutdown(t.Context()); err != nil || ran != times {
		t.Fatalf("%d of %d calls ran; Shutdown: %v", ran, times, err)
	}
}

func TestLockMetricsReachTheCollector(t *testing.T) {
	c := startCollector(t, "grpc", true)
	aim(t, "grpc", c.url)
	shutdown := setup(t)
	lock(t, 1)
	if err := shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, metrics := c.received(); !slices.Contains(metrics, "lock.wait.duration") || !slices.Contains(metrics, "lock.hold.duration") {
		t.Errorf("metrics = %q", metrics)
	}
}

func TestCollectorThatIsDownNeverFailsOrBlocksALock(t *testing.T) {
	for _, protocol := range protocols {
		for _, fault := range []string{"refuses", "hangs"} {
			t.Run(protocol+" "+fault, func(t *testing.T) {
				listener := listen(t)
				if fault == "refuses" {
					listener.Close()
				}
				aim(t, protocol, "http://"+listener.Addr().String())
				// The queue fills at once, and no export gives up: a lock that waited
				// for one would outlast the test.
				for name, value := range map[string]string{
					"OTEL_BSP_MAX_QUEUE_SIZE":        "8",
					"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4",
					"OTEL_BSP_EXPORT_TIMEOUT":        "3600000",
					"OTEL_EXPORTER_OTLP_TIMEOUT":     "3600000",
					"OTEL_METRIC_EXPORT_INTERVAL":    "10",
				} {
					t.Setenv(name, value)
				}
				shutdown := setup(t)
				lock(t, 200)

				ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
				defer cancel()
				if shutdown(ctx) == nil {
					t.Error("shutdown hid that nothing was delivered")
				}
			})
		}
	}
}
