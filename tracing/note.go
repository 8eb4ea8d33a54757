package tracing

import (
	"context"
	"encoding/hex"

	"go.opentelemetry.io/otel/trace"
)

// A note is how a call names itself to those who wait for it: in hex, its trace
// ID, and then the ID of its hold's span once that has started.
const traceDigits = 2 * len(trace.TraceID{})

// Note returns the call's note, or "" if its spans are not recorded.
func (c *Call) Note() string {
	if c.span == nil {
		return ""
	}
	sc := c.span.SpanContext()
	traceID, spanID := sc.TraceID(), sc.SpanID()
	note := hex.AppendEncode(make([]byte, 0, 48), traceID[:])
	if c.holding && sc.IsSampled() {
		note = hex.AppendEncode(note, spanID[:])
	}
	return string(note)
}

// TraceID returns the trace ID in a note, or "".
func TraceID(note string) string { return note[:min(len(note), traceDigits)] }

func parseNote(note string) trace.SpanContext {
	traceID, _ := trace.TraceIDFromHex(TraceID(note))
	spanID, _ := trace.SpanIDFromHex(note[len(TraceID(note)):])
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: spanID, TraceFlags: trace.FlagsSampled, Remote: true})
}

// Quiet returns ctx under a parent that is not sampled. Batches and renewals
// belong to no one request, and a traced Redis client would otherwise start a
// trace for each.
func Quiet(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{15: 1}, SpanID: trace.SpanID{7: 1}}))
}
