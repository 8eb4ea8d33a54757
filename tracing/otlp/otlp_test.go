package otlp_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel"

	"github.com/latchkey/latchkey/tracing/otlp"
)

func setup(t *testing.T) func(context.Context) error {
	t.Helper()
	shutdown, err := otlp.Setup(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return shutdown
}

// emit sets up export, records one span and one metric, and shuts down.
func emit(t *testing.T) error {
	t.Helper()
	shutdown := setup(t)
	record(t)
	return shutdown(t.Context())
}

func record(t *testing.T) {
	t.Helper()
	_, span := otel.Tracer("test").Start(t.Context(), "work")
	span.End()
	counter, err := otel.Meter("test").Int64Counter("jobs")
	if err != nil {
		t.Fatal(err)
	}
	counter.Add(t.Context(), 1)
}

func (c *collector) expect(t *testing.T, wantSpan, wantMetric bool) {
	t.Helper()
	spans, metrics := c.received()
	if slices.Contains(spans, "work") != wantSpan || slices.Contains(metrics, "jobs") != wantMetric {
		t.Errorf("got spans %q and metrics %q; want a span: %t, a metric: %t", spans, metrics, wantSpan, wantMetric)
	}
}

func TestShutdownFlushesBothSignalsAndCanBeRepeated(t *testing.T) {
	for _, protocol := range append(protocols, "", " GRPC ") {
		t.Run(protocol, func(t *testing.T) {
			c := startCollector(t, strings.ToLower(strings.TrimSpace(protocol)), true)
			aim(t, protocol, c.url)
			shutdown := setup(t)
			record(t)
			for range 2 {
				if err := shutdown(t.Context()); err != nil {
					t.Fatal(err)
				}
				c.expect(t, true, true)
			}
		})
	}
}

func TestEachSignalFollowsItsOwnVariables(t *testing.T) {
	traces, metrics := startCollector(t, "grpc", true), startCollector(t, "http/protobuf", true)
	aim(t, "grpc", traces.url)
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/protobuf")
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", metrics.url+"/v1/metrics")
	if err := emit(t); err != nil {
		t.Fatal(err)
	}
	traces.expect(t, true, false)
	metrics.expect(t, false, true)
}

func TestSignalsCanBeTurnedOff(t *testing.T) {
	for _, tc := range []struct {
		name, value    string
		spans, metrics bool
	}{
		{"OTEL_TRACES_EXPORTER", "none", false, true},
		{"OTEL_METRICS_EXPORTER", "None", true, false},
		{"OTEL_TRACES_SAMPLER", "always_off", false, true},
		{"OTEL_SDK_DISABLED", "TRUE", false, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := startCollector(t, "", true)
			aim(t, "", c.url)
			t.Setenv(tc.name, tc.value)
			if err := emit(t); err != nil {
				t.Fatal(err)
			}
			c.expect(t, tc.spans, tc.metrics)
		})
	}
}

func TestCollectorWithoutMetricsIsNoErrorUnlessTheyWereAskedFor(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol, func(t *testing.T) {
			c := startCollector(t, protocol, false)
			aim(t, protocol, c.url)
			if err := emit(t); err != nil {
				t.Errorf("shutdown: %v", err)
			}
			c.expect(t, true, false)

			for name, value := range map[string]string{
				"OTEL_METRICS_EXPORTER":               "otlp",
				"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": c.url,
			} {
				t.Run(name, func(t *testing.T) {
					t.Setenv(name, value)
					if emit(t) == nil {
						t.Error("shutdown hid that the metrics were refused")
					}
				})
			}
		})
	}
}

func TestOtherRefusalsOfMetricsAreReported(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	aim(t, "", server.URL)
	t.Setenv("OTEL_TRACES_EXPORTER", "none")
	if err := emit(t); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("shutdown gave %v, want the 401", err)
	}
}

func TestHangingTraceCollectorDoesNotCostTheMetrics(t *testing.T) {
	var got atomic.Bool
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		got.Store(true)
		cancel()
	}))
	defer server.Close()
	aim(t, "", server.URL)
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://"+listen(t).Addr().String())
	shutdown := setup(t)
	record(t)
	if err := shutdown(ctx); err == nil || !got.Load() {
		t.Errorf("shutdown gave %v, metrics arrived: %t; want an error for the traces, and the metrics", err, got.Load())
	}
}

func TestSpansNameTheirProcessButNotItsArguments(t *testing.T) {
	c := startCollector(t, "", true)
	aim(t, "", c.url)
	t.Setenv("OTEL_SERVICE_NAME", "shop")
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "host.name=web-1")
	if err := emit(t); err != nil {
		t.Fatal(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	_, pid := c.resource["process.pid"]
	_, args := c.resource["process.command_args"]
	if c.resource["service.name"] != "shop" || c.resource["host.name"] != "web-1" || !pid || args {
		t.Errorf("resource = %v", c.resource)
	}
}

func TestPropagatorsFollowTheEnvironment(t *testing.T) {
	for value, header := range map[string]string{"": "traceparent", "b3multi": "x-b3-traceid"} {
		aim(t, "", startCollector(t, "", true).url)
		t.Setenv("OTEL_PROPAGATORS", value)
		if err := emit(t); err != nil {
			t.Fatal(err)
		}
		if fields := otel.GetTextMapPropagator().Fields(); !slices.Contains(fields, header) {
			t.Errorf("OTEL_PROPAGATORS=%s propagates %q, want %s", value, fields, header)
		}
	}
}

func TestBadSettingIsNamedAndInstallsNothing(t *testing.T) {
	for _, tc := range [][2]string{
		{"OTEL_EXPORTER_OTLP_PROTOCOL", "thrift"},
		{"OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http"},
		{"OTEL_TRACES_EXPORTER", "zipkin"},
		{"OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:1"},
		{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://me:hunter2%@127.0.0.1:1"},
		{"OTEL_RESOURCE_ATTRIBUTES", "no-value"},
	} {
		t.Run(tc[0], func(t *testing.T) {
			aim(t, "", startCollector(t, "", true).url)
			t.Setenv(tc[0], tc[1])
			_, err := otlp.Setup(t.Context())
			if err == nil || !strings.Contains(err.Error(), tc[0]) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v, want an error that names the variable and no password", err)
			}
			if _, span := otel.Tracer("test").Start(t.Context(), "work"); span.IsRecording() {
				t.Error("a tracer provider was installed")
			}
		})
	}
}
