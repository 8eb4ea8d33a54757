package guard_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/relay"
)

type spans struct {
	*tracetest.SpanRecorder
	t        *testing.T
	provider *sdktrace.TracerProvider
	option   guard.LockerOption
}

func newSpans(t *testing.T, opts ...sdktrace.TracerProviderOption) *spans {
	s := &spans{SpanRecorder: tracetest.NewSpanRecorder(), t: t}
	s.provider = sdktrace.NewTracerProvider(append(opts, sdktrace.WithSpanProcessor(s.SpanRecorder))...)
	s.option = guard.WithTracerProvider(s.provider)
	return s
}

func attr(span sdktrace.ReadOnlySpan, key string) string {
	for _, kv := range span.Attributes() {
		if string(kv.Key) == key {
			return kv.Value.String()
		}
	}
	return ""
}

// find returns the ended span of that kind whose lock.name is name.
func (s *spans) find(kind, name string) sdktrace.ReadOnlySpan {
	s.t.Helper()
	i := slices.IndexFunc(s.Ended(), func(span sdktrace.ReadOnlySpan) bool { return span.Name() == kind && attr(span, "lock.name") == name })
	if i < 0 {
		s.t.Fatalf("no %s named %s", kind, name)
	}
	return s.Ended()[i]
}

// links names the holds that a wait links to.
func (s *spans) links(name string) string {
	var names []string
	for _, link := range s.find("lock.wait", name).Links() {
		for _, span := range s.Ended() {
			if span.SpanContext().WithRemote(true).Equal(link.SpanContext) {
				names = append(names, span.Name()+" "+attr(span, "lock.name"))
			}
		}
	}
	return strings.Join(names, ", ")
}

func TestSpansNestUnderTheRequest(t *testing.T) {
	s := newSpans(t)
	l := newRig(t).locker(s.option)
	var fence int64
	otelhttp.NewHandler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		ok(t, run(r.Context(), l, "k\xff", func(ctx context.Context) error {
			_, work := s.provider.Tracer("app").Start(ctx, "work")
			work.End()
			state, err := l.Inspect(bg, "k\xff")
			equal(t, state.Holders[0].TraceID, trace.SpanContextFromContext(r.Context()).TraceID().String())
			fence = leaseOf(ctx).Fence()
			return err
		}))
	}), "request", otelhttp.WithTracerProvider(s.provider)).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(bg, "GET", "/", nil))

	wait, work, held, request := s.Ended()[0], s.Ended()[1], s.Ended()[2], s.Ended()[3]
	equal(t, wait.Name()+" "+held.Name(), "lock.wait lock.hold")
	equal(t, wait.Parent().SpanID(), request.SpanContext().SpanID())
	equal(t, held.Parent().SpanID(), request.SpanContext().SpanID())
	equal(t, work.Parent().SpanID(), held.SpanContext().SpanID())
	equal(t, attr(held, "lock.key")+" "+attr(held, "lock.mode")+" "+attr(held, "lock.contended"), "k\uFFFD exclusive false")
	equal(t, attr(held, "lock.fence"), strconv.FormatInt(fence, 10))
}

func TestWaitLinksToTheHoldsThatBlockedIt(t *testing.T) {
	for _, place := range []string{"one Locker", "several"} {
		t.Run(place, func(t *testing.T) {
			r, s := newRig(t), newSpans(t)
			a := r.locker(s.option)
			b, c, d, places := a, a, a, 1
			if place == "several" {
				b, c, d, places = r.locker(s.option), r.locker(s.option), r.locker(s.option), 2
			}
			for _, l := range []*guard.Locker{a, b, c, d} {
				ok(t, try(l, "warm"))
			}
			time.Sleep(200 * time.Millisecond) // for the subscriptions
			first := hold(t, a, "k", guard.WithName("first"))
			second := enqueue(t, b, "k", 1, nothing, guard.WithName("second"))
			third := enqueue(t, c, "k", places, nothing, guard.WithName("third"))
			time.Sleep(100 * time.Millisecond)
			is(t, run(bg, d, "k", nothing, guard.WithName("late"), guard.WithWait(500*time.Millisecond)), guard.ErrBusy)
			ok(t, first.Release(bg))
			ok(t, await(t, second))
			ok(t, await(t, third))

			equal(t, s.links("first"), "")
			equal(t, s.links("second"), "lock.hold first")
			equal(t, s.links("third"), "lock.hold first, lock.hold second")
			equal(t, s.links("late"), "lock.hold first")
			for ahead, name := range []string{"first", "second", "third", "late"} {
				equal(t, attr(s.find("lock.wait", name), "lock.ahead"), strconv.Itoa(ahead))
			}
		})
	}
}

func TestEachEndingCanBeToldApart(t *testing.T) {
	r, s := newRig(t), newSpans(t)
	l, link := r.relayed(s.option, guard.WithTTL(3*time.Second))
	call := func(ctx context.Context, name string, fn func(context.Context) error) {
		defer func() { _ = recover() }()
		_ = run(ctx, l, name, fn, guard.WithName(name), guard.WithWait(time.Second))
	}
	cancelled, cancel := context.WithCancel(bg)
	cancel()
	hold(t, r.locker(), "busy")
	call(bg, "busy", nothing)
	call(cancelled, "cancelled", nothing)
	call(hold(t, l, "reentered").Context(), "reentered", nothing)
	call(bg, "lost", func(context.Context) error { return r.rdb.Del(bg, "lost").Err() })
	call(bg, "revoked", func(context.Context) error { return l.Revoke(bg, "revoked") })
	call(bg, "panicked", func(ctx context.Context) error { panic(leaseOf(ctx).Token()) })
	call(bg, "renewal", func(context.Context) error {
		link.CutAt(relay.Requests)
		time.Sleep(1200 * time.Millisecond)
		link.Heal()
		return nil
	})
	call(bg, "release", func(context.Context) error { link.CutAt(relay.Requests); return nil })
	call(bg, "unavailable", nothing)

	for name, kind := range map[string]string{
		"busy": "lock.wait", "cancelled": "lock.wait", "reentered": "lock.wait", "unavailable": "lock.wait",
		"lost": "lock.hold", "revoked": "lock.hold", "panicked": "lock.hold",
	} {
		span, failed := s.find(kind, name), name != "cancelled" && name != "reentered"
		equal(t, attr(span, "lock.outcome"), name)
		equal(t, span.Status().Code == codes.Error, failed)
		equal(t, attr(span, "error.type") == name, failed)
	}
	for _, name := range []string{"renewal", "release"} {
		equal(t, s.find("lock.hold", name).Events()[0].Name, "lock."+name+"_failed")
		equal(t, attr(s.find("lock.hold", name), "lock.outcome"), "released")
	}
}

func TestTracedClientMakesNoStrayTracesAndShowsNoToken(t *testing.T) {
	r := newRig(t)
	for _, sampler := range []sdktrace.Sampler{sdktrace.ParentBased(sdktrace.AlwaysSample()), sdktrace.AlwaysSample()} {
		s, client := newSpans(t, sdktrace.WithSampler(sampler)), r.Client(t)
		// go-redis dials under no caller's context, whoever needs the connection.
		ok(t, redisotel.InstrumentTracing(client, redisotel.WithTracerProvider(s.provider), redisotel.WithDialFilter(true)))
		l := lockerOn(t, client, s.option, guard.WithTTL(time.Second))
		ctx, request := s.provider.Tracer("app").Start(bg, "request")
		var token string
		ok(t, run(ctx, l, "k", func(ctx context.Context) error {
			token = leaseOf(ctx).Token()
			time.Sleep(500 * time.Millisecond)
			return leaseOf(ctx).Commit(ctx, queueTypes)
		}))
		ok(t, l.Shutdown(bg))
		for _, span := range s.Ended() {
			stray := span.SpanContext().TraceID() != request.SpanContext().TraceID()
			if stray && sampler != sdktrace.AlwaysSample() || !span.Parent().IsValid() {
				t.Errorf("a stray %s", span.Name())
			}
			if strings.Contains(fmt.Sprint(attr(span, "db.statement"), attr(span, "db.query.text"), span.Status()), token) {
				t.Errorf("the token is on %s", span.Name())
			}
		}
	}
}

func TestTracingAnUncontendedLockCostsNoRoundTrip(t *testing.T) {
	l, link := newRig(t).relayed(newSpans(t).option, guard.WithTTL(long))
	time.Sleep(50 * time.Millisecond)
	before := link.Stats().RoundTrips
	for range 20 {
		ok(t, run(bg, l, "k", func(context.Context) error { time.Sleep(30 * time.Millisecond); return nil }))
	}
	if trips := link.Stats().RoundTrips - before; trips > 44 {
		t.Errorf("%d round trips for 20 calls", trips)
	}
}

func TestMetricsHaveNoSeriesForEachKey(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	l := newRig(t).locker(guard.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
	for i := range 20 {
		ok(t, try(l, strconv.Itoa(i)))
	}
	is(t, run(bg, l, "k", func(context.Context) error { return l.Revoke(bg, "k") }), guard.ErrLost)
	hold(t, l, "k")
	enqueue(t, l, "k", 1, nothing)

	var data metricdata.ResourceMetrics
	ok(t, reader.Collect(bg, &data))
	var got []string
	for _, m := range data.ScopeMetrics[0].Metrics {
		switch d := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range d.DataPoints {
				got = append(got, fmt.Sprint(m.Name, " ", p.Value))
			}
		case metricdata.Histogram[float64]:
			for _, p := range d.DataPoints {
				got = append(got, fmt.Sprint(m.Name, " ", p.Count))
				equal(t, p.Bounds[0] == 50e-6 && p.Bounds[len(p.Bounds)-1] == 30 && m.Unit == "s" && p.Attributes.HasValue("lock.name"), true)
			}
		}
	}
	slices.Sort(got)
	equal(t, strings.Join(got, ", "), "lock.hold.duration 1, lock.hold.duration 20, lock.holders 1, lock.lost 1, lock.wait.duration 22, lock.waiters 1")
}
