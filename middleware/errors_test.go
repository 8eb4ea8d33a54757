package middleware_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/keyfunc"
	"github.com/latchkey/latchkey/middleware"
)

func wantProblem(t *testing.T, w *httptest.ResponseRecorder, status int, detail string) {
	t.Helper()
	var p struct {
		Type, Title, Detail string
		Status              int
	}
	if err := json.Unmarshal(w.Body.Bytes(), &p); err != nil || w.Code != status || p.Status != status ||
		p.Title != http.StatusText(status) || !strings.Contains(p.Detail, detail) {
		t.Errorf("got %d %s, want %d and %q", w.Code, w.Body, status, detail)
	}
	if got := w.Header().Get("Content-Type"); got != "application/problem+json" {
		t.Errorf("Content-Type is %q", got)
	}
	if retry := w.Header().Get("Retry-After") != ""; retry != (status == 409 || status == 503) {
		t.Errorf("Retry-After on a %d: %t", status, retry)
	}
	for _, secret := range []string{"product::", "redis", "127.0.0.1", "secret"} {
		if strings.Contains(strings.ToLower(w.Body.String()), secret) {
			t.Errorf("%s reveals %q", w.Body, secret)
		}
	}
}

func route(lock func(http.Handler) http.Handler, h http.HandlerFunc) http.Handler {
	r := chi.NewRouter()
	r.With(lock).Post("/p/{id}/buy", h)
	return r
}

func TestBusyIs409(t *testing.T) {
	g := newRig(t)
	defer g.hold("product::7")()
	wantProblem(t, call(route(g.Lock(byID, guard.WithWait(20*time.Millisecond)), mustNotRun(t)), "POST /p/7/buy"), 409, "busy")
}

func TestUnavailableOrShutDownIs503(t *testing.T) {
	g := newRig(t)
	if err := g.rival.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantProblem(t, call(route(middleware.Lock(g.rival, byID), mustNotRun(t)), "POST /p/7/buy"), 503, "not run")
	g.server.Kill()
	h := route(g.Lock(byID, guard.WithWait(50*time.Millisecond)), mustNotRun(t))
	for range 2 {
		wantProblem(t, call(h, "POST /p/7/buy"), 503, "not run")
	}
	if got := g.logs.String(); strings.Count(got, "redis is unavailable") != 1 {
		t.Errorf("want the cause logged once, got %s", got)
	}
}

type keyList []string

func (k keyList) Keys(*http.Request) ([]string, error) { return k, nil }

func TestBadValueIs400(t *testing.T) {
	g := newRig(t)
	long := strings.Repeat("x", 1025)
	for _, tt := range []struct {
		key            keyfunc.Keyer
		target, detail string
	}{
		{byID, "/p//buy", "id is missing"},
		{byID, "/p/" + long + "/buy", "longer than"},
		{keyfunc.Template("product::{id:int}"), "/p/secret/buy", "id is not an integer"},
		{keyfunc.Template("product::{query.sku}"), "/p/7/buy?sku=1&sku=2", "query.sku is repeated"},
		{keyfunc.Template("product::{header.X-Tenant}"), "/p/7/buy", "header.X-Tenant is missing"},
		{keyfunc.Func(func(*http.Request) (string, error) { return "", errors.New("secret") }), "/p/7/buy", "resource"},
		{keyList{long}, "/p/7/buy", "resource"},
		{keyList{""}, "/p/7/buy", "resource"},
		{keyList{}, "/p/7/buy", "resource"},
		{keyList(strings.Split(long, "")), "/p/7/buy", "resource"},
	} {
		wantProblem(t, call(route(g.Lock(tt.key), mustNotRun(t)), "POST "+tt.target), 400, tt.detail)
	}
	if got := g.logs.String(); got != "" {
		t.Errorf("a client's mistake was logged: %s", got)
	}
}

func TestFaultOfTheProgramIs500AndLogged(t *testing.T) {
	for _, template := range []string{"product::{sku}", "list::{id}"} {
		g := newRig(t)
		g.redis.RPush(t.Context(), "list::7", "data")
		above := chi.NewRouter()
		above.Use(g.Lock(keyfunc.Template(template)))
		above.Post("/p/{id}/buy", mustNotRun(t))

		for _, h := range []http.Handler{above, route(g.Lock(keyfunc.Template(template)), mustNotRun(t))} {
			wantProblem(t, call(h, "POST /p/7/buy"), 500, "not run")
		}
		if got := g.logs.String(); strings.Count(got, "template="+template) != 2 || strings.Count(got, "route=/p/{id}/buy") != 2 {
			t.Errorf("the log does not name template and route: %s", got)
		}
	}
}

func TestLostLeaseWithdrawsASuccess(t *testing.T) {
	g := newRig(t)
	for name, answer := range map[string]func(http.ResponseWriter){
		"nothing":  func(http.ResponseWriter) {},
		"redirect": func(w http.ResponseWriter) { w.WriteHeader(http.StatusSeeOther) },
		"small":    func(w http.ResponseWriter) { fmt.Fprint(w, "sold") },
		"large":    func(w http.ResponseWriter) { fmt.Fprint(w, strings.Repeat("sold", 1<<20)) },
		"flushed":  func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
	} {
		t.Run(name, func(t *testing.T) {
			locked := g.Lock(fixed, guard.WithTTL(shortLease))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Set-Cookie", "order=1")
				w.Header().Set("Retry-After", "1")
				w.Header().Del("Vary")
				g.lose(r)
				answer(w)
			}))
			w := call(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Vary", "Origin")
				locked.ServeHTTP(w, r)
			}), "POST /")
			wantProblem(t, w, 500, "outcome unknown")
			if h := w.Header(); h.Get("Set-Cookie") != "" || h.Get("Vary") != "Origin" {
				t.Errorf("headers: %v", h)
			}
		})
	}
}

func TestLostLeaseLeavesAFailureOrASentResponse(t *testing.T) {
	g := newRig(t)
	for _, status := range []int{http.StatusOK, http.StatusPaymentRequired} {
		w := call(g.Lock(fixed, guard.WithTTL(shortLease))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if w.WriteHeader(status); status == http.StatusOK {
				w.(http.Flusher).Flush()
			}
			g.lose(r)
			fmt.Fprint(w, "mine")
		})), "POST /")
		if w.Code != status || w.Body.String() != "mine" {
			t.Errorf("got %d %q, want the handler's %d", w.Code, w.Body, status)
		}
	}
	if got := g.logs.String(); strings.Count(got, "\n") != 2 {
		t.Errorf("want a line for each loss, got %s", got)
	}
}

func TestOuterLeaseLostWhileAnInnerLockWaitsIsNotAGoneClient(t *testing.T) {
	g := newRig(t)
	defer g.hold("inner")()
	h := g.Lock(fixed, guard.WithMaxHold(200*time.Millisecond))(g.Lock(keyfunc.Const("inner"))(mustNotRun(t)))
	wantProblem(t, call(h, "POST /"), 500, "outcome unknown")
}

func TestOnErrorGetsTheCause(t *testing.T) {
	g := newRig(t)
	defer g.hold("product::7")()
	var got error
	g.OnError = func(w http.ResponseWriter, _ *http.Request, err error) {
		got = err
		w.WriteHeader(http.StatusTeapot)
	}
	h := route(g.Lock(byID, guard.WithWait(0), guard.WithTTL(shortLease)), func(_ http.ResponseWriter, r *http.Request) { g.lose(r) })
	for id, want := range map[string]error{"7": guard.ErrBusy, "": middleware.ErrBadKey, "8": guard.ErrLost} {
		if w := call(h, "POST /p/"+id+"/buy"); w.Code != http.StatusTeapot || !errors.Is(got, want) {
			t.Errorf("id %q: status %d and %v, want %v", id, w.Code, got, want)
		}
	}
}

func TestNilLockerMeansTheDefaultAtTheTimeOfTheRequest(t *testing.T) {
	h := middleware.Lock(nil, fixed)(http.HandlerFunc(sayKey))
	wantProblem(t, call(h, "POST /"), 500, "not run")
	guard.SetDefault(newRig(t).Locker)
	defer guard.SetDefault(nil)
	if got := call(h, "POST /").Body.String(); got != "product::7" {
		t.Errorf("got %q", got)
	}
}
