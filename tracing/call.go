package tracing

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// A Call is the telemetry of one call: a wait that ends in Refuse, or in Grant
// and then End.
type Call struct {
	recorder *Recorder
	ctx      context.Context
	start    time.Time
	span     trace.Span // the wait's, then the hold's; nil unless recorded
	holding  bool
	series   metric.MeasurementOption // nil unless measured
	attrs    []attribute.KeyValue     // name and mode come first
	room     [4]attribute.KeyValue
}

// A Wait is how a wait ended.
type Wait struct {
	Outcome   Outcome
	Contended bool
	Ahead     int
	// The notes of the hold that it met on arrival, and the one that handed over.
	Holder, Handover string
}

// A Hold is how a hold ended.
type Hold struct {
	Outcome              Outcome
	At                   time.Time
	Panicked             bool
	Err                  error // the loss
	RenewErr, ReleaseErr error
}

// Refuse ends a wait that failed.
func (c *Call) Refuse(w Wait, err error) { c.endWait(w, time.Now(), err) }

// Grant ends a wait and starts the hold. It returns the caller's context with
// the hold's span in it, or nil if there is no span.
func (c *Call) Grant(w Wait, fence int64) context.Context {
	now, r := time.Now(), c.recorder
	if c.span != nil {
		c.span.SetAttributes(fenceAttr.Int64(fence))
	}
	c.endWait(w, now, nil)
	c.start, c.holding = now, true
	if c.series != nil {
		r.holders.Add(c.ctx, 1, c.series)
	}
	if c.span == nil {
		return nil
	}
	ctx := c.ctx
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = trace.ContextWithSpan(ctx, c.span) // or the two would be separate traces
	}
	attrs := append(c.attrs, fenceAttr.Int64(fence), contendedAttr.Bool(w.Contended)) //nolint:gocritic // c.attrs stays as it is
	ctx, c.span = r.tracer.Start(ctx, HoldSpan, trace.WithAttributes(attrs...), trace.WithTimestamp(now))
	return ctx
}

func (c *Call) endWait(w Wait, now time.Time, err error) {
	if c.series != nil {
		c.recorder.waiters.Add(c.ctx, -1, c.series)
		c.measure(c.recorder.waited, w.Outcome, now)
	}
	if c.span == nil {
		return
	}
	c.span.SetAttributes(contendedAttr.Bool(w.Contended), aheadAttr.Int(w.Ahead))
	if w.Contended {
		c.link(w.Holder, "holder")
		if w.Handover != w.Holder {
			c.link(w.Handover, "handover")
		}
	}
	var problem string
	if err != nil && w.Outcome != Cancelled {
		problem = err.Error()
	}
	c.endSpan(w.Outcome, problem, now)
}

func (c *Call) link(note, why string) {
	if hold := parseNote(note); hold.IsValid() {
		c.span.AddLink(trace.Link{SpanContext: hold, Attributes: []attribute.KeyValue{linkAttr.String(why)}})
	}
}

// End ends the hold.
func (c *Call) End(h Hold) {
	var problem string
	if h.Err != nil {
		problem = h.Err.Error()
	}
	// The panic's value is the program's own, and may hold anything.
	if h.Panicked {
		h.Outcome, problem = Panicked, "the function panicked or called runtime.Goexit"
	}
	if r := c.recorder; c.series != nil {
		r.holders.Add(c.ctx, -1, c.series)
		c.measure(r.held, h.Outcome, h.At)
		if h.Err != nil {
			r.lost.Add(c.ctx, 1, c.series)
		}
	}
	if c.span != nil {
		c.event("lock.renewal_failed", h.RenewErr, h.At)
		c.event("lock.release_failed", h.ReleaseErr, h.At)
		c.endSpan(h.Outcome, problem, h.At)
	}
}

func (c *Call) event(name string, err error, at time.Time) {
	if err != nil {
		c.span.AddEvent(name, trace.WithAttributes(messageAttr.String(text(err.Error()))), trace.WithTimestamp(at))
	}
}

func (c *Call) measure(h metric.Float64Histogram, outcome Outcome, end time.Time) {
	h.Record(c.ctx, end.Sub(c.start).Seconds(), metric.WithAttributes(c.attrs[0], c.attrs[1], outcomeAttr.String(string(outcome))))
}

func (c *Call) endSpan(outcome Outcome, problem string, at time.Time) {
	c.span.SetAttributes(outcomeAttr.String(string(outcome)))
	if problem != "" {
		c.span.SetAttributes(errorTypeAttr.String(string(outcome)))
		c.span.SetStatus(codes.Error, text(problem))
	}
	c.span.End(trace.WithTimestamp(at))
}
