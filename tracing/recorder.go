package tracing

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// buckets resolve 50 microseconds to 30 seconds.
var buckets = metric.WithExplicitBucketBoundaries(
	50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3, 10e-3, 25e-3, 50e-3, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 30)

// A Recorder records the calls of one Locker.
type Recorder struct {
	tracer trace.Tracer
	// placeholder is the global provider, if no SDK had been installed. While it
	// still is, no span is started: even one that goes nowhere allocates.
	placeholder trace.TracerProvider

	waited, held     metric.Float64Histogram
	waiters, holders metric.Int64UpDownCounter
	lost             metric.Int64Counter
}

// New returns a Recorder. A nil provider means the global one, also if that is
// set later.
func New(tp trace.TracerProvider, mp metric.MeterProvider) *Recorder {
	r := new(Recorder)
	if tp == nil {
		if tp = otel.GetTracerProvider(); reflect.TypeOf(tp).String() == "*global.tracerProvider" {
			r.placeholder = tp
		}
	}
	if _, off := tp.(noop.TracerProvider); !off {
		r.tracer = tp.Tracer(scope)
	}
	if mp == nil {
		mp = otel.GetMeterProvider()
	}
	meter, seconds, callers := mp.Meter(scope), metric.WithUnit("s"), metric.WithUnit("{caller}")
	var errs [5]error
	r.waited, errs[0] = meter.Float64Histogram("lock.wait.duration", seconds, buckets, metric.WithDescription("Time spent waiting for a lock."))
	r.held, errs[1] = meter.Float64Histogram("lock.hold.duration", seconds, buckets, metric.WithDescription("Time spent holding a lock."))
	r.waiters, errs[2] = meter.Int64UpDownCounter("lock.waiters", callers, metric.WithDescription("Callers that wait for a lock."))
	r.holders, errs[3] = meter.Int64UpDownCounter("lock.holders", callers, metric.WithDescription("Callers that hold a lock."))
	r.lost, errs[4] = meter.Int64Counter("lock.lost", metric.WithUnit("{lease}"), metric.WithDescription("Leases that were lost or revoked."))
	if err := errors.Join(errs[:]...); err != nil {
		otel.Handle(err)
	}
	return r
}

// A Lock is what a call asks for.
type Lock struct {
	Key   string // the first
	Keys  int
	Name  string
	Limit int // 1 is exclusive, 0 is shared
}

// Start records the start of a wait. It returns nil if nothing is listening.
func (r *Recorder) Start(ctx context.Context, lock Lock) *Call {
	spans := r.tracer != nil && (r.placeholder == nil || otel.GetTracerProvider() != r.placeholder)
	metrics := r.waited.Enabled(ctx) || r.held.Enabled(ctx) || r.waiters.Enabled(ctx) || r.holders.Enabled(ctx) || r.lost.Enabled(ctx)
	if !spans && !metrics {
		return nil
	}

	mode := "semaphore"
	switch lock.Limit {
	case 0:
		mode = "shared"
	case 1:
		mode = "exclusive"
	}
	c := &Call{recorder: r, ctx: ctx, start: time.Now()}
	// One invalid string would make OTLP drop the whole batch.
	c.attrs = append(c.room[:0], nameAttr.String(text(cmp.Or(lock.Name, defaultName))), modeAttr.String(mode), keyAttr.String(text(lock.Key)))
	if lock.Keys > 1 {
		c.attrs = append(c.attrs, keysAttr.Int(lock.Keys))
	}
	if lock.Limit > 1 {
		c.attrs = append(c.attrs, limitAttr.Int(lock.Limit))
	}
	if metrics {
		c.series = metric.WithAttributeSet(attribute.NewSet(c.attrs[0], c.attrs[1]))
		r.waiters.Add(ctx, 1, c.series)
	}
	if spans {
		if _, span := r.tracer.Start(ctx, WaitSpan, trace.WithAttributes(c.attrs...)); span.IsRecording() {
			c.span = span
		}
	}
	return c
}

func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
