package tracing

import (
	"testing"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// It pins the name of the API's placeholder provider, which is not exported.
func TestNothingIsRecordedUntilAnSDKIsInstalled(t *testing.T) {
	r, lock := New(nil, nil), Lock{Key: "k", Keys: 1, Limit: 1}
	if r.placeholder == nil {
		t.Fatal("the global provider was not recognised as a placeholder")
	}
	if allocs := testing.AllocsPerRun(100, func() { r.Start(t.Context(), lock) }); allocs != 0 {
		t.Errorf("%v allocations with no SDK", allocs)
	}
	otel.SetTracerProvider(sdktrace.NewTracerProvider())
	defer otel.SetTracerProvider(r.placeholder)
	if call := r.Start(t.Context(), lock); call == nil || TraceID(call.Note()) == "" {
		t.Error("an SDK installed after New was not used")
	}
}
