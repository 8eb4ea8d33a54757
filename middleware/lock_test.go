package middleware_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/keyfunc"
	"github.com/latchkey/latchkey/middleware"
)

func TestSpellingsOfOneIDExcludeEachOther(t *testing.T) {
	g := newRig(t)
	var s section
	buy := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { s.visit(t, 2*time.Millisecond) })
	onChi := chi.NewRouter()
	onChi.With(g.Lock(byID)).Post("/p/{id}", buy)
	onMux := http.NewServeMux()
	onMux.Handle("POST /p/{id}", middleware.Lock(g.rival, keyfunc.Template("product::{id:int}"))(buy))

	var wg sync.WaitGroup
	for _, server := range []http.Handler{onChi, onMux} {
		for _, id := range []string{"7", "%37", "007", "+7", "%2B7"} {
			for range 4 {
				wg.Go(func() { call(server, "POST /p/"+id) })
			}
		}
	}
	wg.Wait()
	if got := s.visits.Load(); got != 40 {
		t.Errorf("%d of 40 requests ran", got)
	}
}

func TestOnlyTheKeysOfTheRequestBlockIt(t *testing.T) {
	g := newRig(t)
	r := chi.NewRouter()
	r.With(g.Lock(byID, guard.WithWait(0))).Post("/p/{id}", sayKey)

	release := g.hold("product::7")
	if got := call(r, "POST /p/%2537").Body.String(); got != "product::%2537" {
		t.Errorf("a twice-encoded 7 got %q", got)
	}
	release()

	g.redis.Set(t.Context(), "product::007", "another service", time.Minute)
	if got := call(r, "POST /p/007").Code; got != http.StatusConflict {
		t.Errorf("status %d while the key as typed was held", got)
	}
}

func TestLockOutlastsTheClient(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, start starter) {
		g := newRig(t)
		ctx, hangUp := context.WithCancel(t.Context())
		told, finish := make(chan struct{}), make(chan struct{})
		s := start(g.Lock(fixed, guard.WithTTL(shortLease))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			hangUp()
			<-r.Context().Done()
			close(told)
			<-finish
		})))
		fetch(ctx, s, "POST /", strings.NewReader("order"))
		receive(t, told)

		err := guard.Run(t.Context(), "product::7", func(context.Context) error { return nil },
			guard.WithLocker(g.rival), guard.WithWait(2*shortLease))
		close(finish)
		if err == nil {
			t.Error("the rival entered while the handler was working")
		}
		g.hold("product::7")()
	})
}

func TestQueuedRequestWhoseClientLeftNeverRuns(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, start starter) {
		g := newRig(t)
		g.OnError = func(_ http.ResponseWriter, _ *http.Request, err error) { t.Errorf("OnError got %v", err) }
		statuses := make(chan int, 9)
		locked := g.Lock(fixed)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/gone" {
				t.Error("the abandoned request ran")
			}
			_, _ = io.Copy(w, r.Body)
		}))
		s := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ww := chimw.NewWrapResponseWriter(w, r.ProtoMajor)
			locked.ServeHTTP(ww, r)
			statuses <- ww.Status()
		}))

		release := g.hold("product::7")
		ctx, hangUp := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		wg.Go(func() { fetch(ctx, s, "POST /gone", strings.NewReader(strings.Repeat("x", 64<<10))) })
		g.awaitWaiter("product::7")
		for i := range 8 {
			wg.Go(func() {
				body := strings.Repeat(fmt.Sprint(i), 1+i*8000)
				if got := fetch(t.Context(), s, "POST /live", strings.NewReader(body)); got.body != body {
					t.Errorf("request %d got %d bytes back, %v", i, len(got.body), got.err)
				}
			})
		}
		hangUp()
		if got := receive(t, statuses); got != 499 {
			t.Errorf("the access log would show %d", got)
		}
		release()
		wg.Wait()
		if got := g.logs.String(); got != "" {
			t.Errorf("logged %s", got)
		}
	})
}

func TestRWLockSharesOnlySafeMethods(t *testing.T) {
	g := newRig(t)
	reader, err := g.rival.Acquire(t.Context(), "product::7", guard.Shared())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Release(t.Context()) }()

	rw := middleware.RWLock(g.Locker, fixed, guard.WithWait(0))(http.HandlerFunc(sayKey))
	for method, want := range map[string]int{"GET": 200, "HEAD": 200, "OPTIONS": 200, "POST": 409, "PUT": 409, "PATCH": 409, "DELETE": 409} {
		if got := call(rw, method+" /").Code; got != want {
			t.Errorf("%s beside a reader: status %d, want %d", method, got, want)
		}
	}
	if got := call(g.Lock(fixed, guard.WithWait(0))(mustNotRun(t)), "GET /").Code; got != http.StatusConflict {
		t.Errorf("GET under Lock beside a reader: status %d", got)
	}
}

func TestHandlerCanPassItsLockOn(t *testing.T) {
	g := newRig(t)
	var lease *guard.Lease
	w := call(g.Lock(fixed)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		if lease, err = g.Locker.Acquire(r.Context(), "product::7"); err != nil {
			t.Fatal(err)
		}
		w.WriteHeader(http.StatusAccepted)
	})), "POST /")

	if w.Code != http.StatusAccepted || !g.held("product::7") || lease.Context().Err() != nil {
		t.Errorf("after the response: status %d, held %t, lease %v", w.Code, g.held("product::7"), lease.Context().Err())
	}
	if err := lease.Release(t.Context()); err != nil || g.held("product::7") {
		t.Errorf("after Release: %v, held %t", err, g.held("product::7"))
	}
}

func TestNestedLocksHoldAllKeysAndReenter(t *testing.T) {
	g := newRig(t)
	r := chi.NewRouter()
	r.Use(g.Lock(byID))
	r.With(g.Lock(keyfunc.Template("user::{query.u}")), g.Lock(byID)).Post("/p/{id}", func(w http.ResponseWriter, r *http.Request) {
		if !g.held("product::7") || !g.held("user::1") {
			t.Error("a key is not held")
		}
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	s := serve(t, r)
	for _, size := range []int{5, 300 << 10} {
		body := strings.Repeat("x", size)
		if got := fetch(t.Context(), s, "POST /p/7?u=1", strings.NewReader(body)); got.body != body {
			t.Errorf("%d bytes came back as %d, %v", size, len(got.body), got.err)
		}
	}
}

func TestPanicReleasesTheLockAndSendsNothing(t *testing.T) {
	g := newRig(t)
	var recovered bool
	locked := g.Lock(fixed)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/orders/1")
		fmt.Fprint(w, "half")
		panic("boom")
	}))
	w := call(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			recovered = recover() == "boom"
			w.WriteHeader(http.StatusInternalServerError)
		}()
		locked.ServeHTTP(w, r)
	}), "POST /")
	if !recovered || w.Code != 500 || w.Body.Len() > 0 || len(w.Header()) > 0 || g.held("product::7") {
		t.Errorf("recovered %t, answered %d %v %q, held %t", recovered, w.Code, w.Header(), w.Body, g.held("product::7"))
	}
}

func TestSpansAreNamedByTheTemplateUnlessToldOtherwise(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	locker, err := guard.New(newRig(t).redis, guard.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = locker.Shutdown(t.Context()) }()

	for want, opts := range map[string][]guard.Option{"p::{query.id}": nil, "buy": {guard.WithName("buy")}} {
		spans.Reset()
		call(middleware.Lock(locker, keyfunc.Template("p::{query.id}"), opts...)(http.HandlerFunc(sayKey)), "POST /?id=1")
		var got string
		for _, attr := range spans.Ended()[0].Attributes() {
			if attr.Key == "lock.name" {
				got = attr.Value.AsString()
			}
		}
		if got != want {
			t.Errorf("lock.name = %q, want %q", got, want)
		}
	}
}
