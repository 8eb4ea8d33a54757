package middleware_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/latchkey/latchkey/keyfunc"
)

type wrapper = func(http.Handler) http.Handler

func pass(next http.Handler) http.Handler { return next }

// shop builds one tree of routes, with lock at the named place and the
// rewriters at theirs.
func shop(place string, lock wrapper, before, after, below wrapper, h http.HandlerFunc) http.Handler {
	at := func(name string) wrapper {
		if name == place {
			return lock
		}
		return pass
	}
	products := chi.NewRouter()
	products.Use(at("mounted router"), below)
	products.Route("/{id}", func(r chi.Router) {
		r.Use(at("declaring router"))
		r.Group(func(r chi.Router) {
			r.Use(at("Group"))
			r.With(at("With")).Get("/", h)
			r.With(at("With")).Post("/buy", h)
			r.With(at("With")).Get("/files/*", h)
		})
	})
	root := chi.NewRouter()
	root.Use(before, at("root"), after)
	root.Route("/shops/{id}", func(r chi.Router) { // the inner {id} hides this one
		r.With(at("With above Mount")).Mount("/p", products)
	})
	return at("outside")(root)
}

// Wherever it stands, the lock must take the key that the handler itself
// would compute, and must not change which requests are served.
func TestLockFollowsChiFromEveryPlace(t *testing.T) {
	g := newRig(t)
	raw := keyfunc.Template("product::{id:raw}")
	own := func(w http.ResponseWriter, r *http.Request) {
		keys, err := raw.Keys(r)
		if err != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, keys[0])
	}
	rewriters := []wrapper{
		pass, chimw.StripSlashes, chimw.CleanPath, chimw.URLFormat, chimw.GetHead, chimw.RedirectSlashes,
		chimw.StripPrefix("/v1"), chimw.PathRewrite("/old", "/p"),
	}
	rnd := rand.New(rand.NewPCG(1, 1))
	one := func(of ...string) string { return of[rnd.IntN(len(of))] }

	for _, place := range []string{"outside", "root", "With above Mount", "mounted router", "declaring router", "Group", "With"} {
		served := 0
		for range 60 {
			var picked [3]wrapper
			for i := range picked {
				picked[i] = rewriters[rnd.IntN(len(rewriters)-2*(i/2))] // the last two work only at the root
			}
			locked := shop(place, g.Lock(raw), picked[0], picked[1], picked[2], sayKey)
			plain := shop("nowhere", nil, picked[0], picked[1], picked[2], own)
			for range 30 {
				request := one("GET", "GET", "POST", "HEAD") + " " + one("", "", "", "/v1") + "/shops/1" + one("/p", "/p", "/p", "/old", "//p") +
					one("/7", "/%37", "/a.b", "/a.b.json", "/a%2Fb", "/8/files/../../9", "/", "") + one("", "", "/", "//", "/buy", "/buy.json", "/files/x", "/nope")
				got, want := call(locked, request), call(plain, request)
				// A lock above the declaring router may meet an empty id before chi finds no route, or the reverse.
				if got.Code == http.StatusBadRequest && want.Code >= 400 {
					continue
				}
				if got.Code != want.Code || got.Code == http.StatusOK && got.Body.String() != want.Body.String() {
					t.Fatalf("%s, %s: got %d %q, want %d %q", place, request, got.Code, got.Body, want.Code, want.Body)
				}
				if got.Code == http.StatusOK {
					served++
				}
			}
		}
		if served < 100 {
			t.Errorf("%s: only %d requests reached a handler", place, served)
		}
	}
	if got := g.logs.String(); got != "" {
		t.Errorf("logged %s", got)
	}
}

func TestUseOnTheRootLetsDifferentIDsRunTogether(t *testing.T) {
	g := newRig(t)
	byFunc := keyfunc.Func(func(r *http.Request) (string, error) { return "product::" + chi.URLParam(r, "id"), nil })
	for _, key := range []keyfunc.Keyer{byID, byFunc} {
		var together, wg sync.WaitGroup
		together.Add(2)
		r := chi.NewRouter()
		r.Use(g.Lock(key))
		r.Post("/p/{id}", func(w http.ResponseWriter, r *http.Request) {
			together.Done()
			together.Wait()
			sayKey(w, r)
		})
		for _, id := range []string{"1", "2"} {
			wg.Go(func() {
				if w := call(r, "POST /p/"+id); w.Body.String() != "product::"+id {
					t.Errorf("id %s got %s", id, w.Body)
					together.Done()
				}
			})
		}
		wg.Wait()
	}
}

func TestNoRouteGetsTheRoutersAnswerWithoutTheNextHandler(t *testing.T) {
	g := newRig(t)
	r := chi.NewRouter()
	r.Use(g.Lock(byID), func(http.Handler) http.Handler { return mustNotRun(t) })
	r.Route("/p", func(r chi.Router) {
		r.NotFound(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no such product", http.StatusNotFound) })
		r.Post("/{id}", sayKey)
		r.Put("/{id}", sayKey)
	})

	for request, want := range map[string]string{"POST /x": "404 page not found\n", "POST /p": "no such product\n", "POST /p/7/x": "no such product\n"} {
		if w := call(r, request); w.Code != http.StatusNotFound || w.Body.String() != want {
			t.Errorf("%s: got %d %q, want %q", request, w.Code, w.Body, want)
		}
	}
	if w := call(r, "GET /p/7"); w.Code != http.StatusMethodNotAllowed || !slices.Equal(w.Header()["Allow"], []string{"POST", "PUT"}) {
		t.Errorf("got %d %v", w.Code, w.Header())
	}
	if got := call(r, "BREW /p/7").Code; got != http.StatusMethodNotAllowed {
		t.Errorf("an unknown method got %d", got)
	}
}

func TestNotFoundInsideALockedGroupIs404(t *testing.T) {
	r := chi.NewRouter()
	r.Group(func(r chi.Router) {
		r.Use(newRig(t).Lock(byID))
		r.NotFound(mustNotRun(t))
		r.Post("/p/{id}", sayKey)
	})
	if got := call(r, "POST /x").Code; got != http.StatusNotFound {
		t.Errorf("status %d", got)
	}
}

func TestRouteBesideAMountIsNotTakenForIt(t *testing.T) {
	g := newRig(t)
	r := chi.NewRouter()
	r.Route("/p/{id}", func(r chi.Router) { r.Get("/reviews", sayKey) })
	r.With(g.Lock(byID)).Post("/p/{id}", sayKey)
	if got := call(r, "POST /p/7").Body.String(); got != "product::7" {
		t.Errorf("got %q", got)
	}
}

func TestLockAroundAWholeRouter(t *testing.T) {
	g := newRig(t)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /p/{id}", sayKey)
	mux.HandleFunc("POST /dir/{id}/", sayKey)
	onChi := chi.NewRouter()
	onChi.Post("/c/{id}", sayKey)
	outer := http.NewServeMux()
	outer.Handle("/", mux)
	outer.Handle("/c/", onChi)
	mounted := chi.NewRouter()
	mounted.Mount("/api", g.Lock(byID)(onChi))
	mounted.Mount("/v1", http.StripPrefix("/v1", g.Lock(byID)(mux)))

	for h, requests := range map[http.Handler][]string{
		g.Lock(byID)(outer): {"POST /p/%37", "POST /dir/7/x", "POST /c/%37"},
		mounted:             {"POST /api/c/7", "POST /v1/p/%37"},
	} {
		for _, request := range requests {
			if got := call(h, request).Body.String(); got != "product::7" {
				t.Errorf("%s: got %q", request, got)
			}
		}
	}
	for _, request := range []string{"POST /x", "GET /p/7", "POST /dir/7", "POST /x/../p/7"} {
		got, want := call(g.Lock(byID)(mux), request), call(mux, request)
		if got.Code != want.Code || fmt.Sprint(got.Header()) != fmt.Sprint(want.Header()) {
			t.Errorf("%s: got %d %v, want %d %v", request, got.Code, got.Header(), want.Code, want.Header())
		}
	}
}

func TestOuterMiddlewareStillSeesTheRoute(t *testing.T) {
	r := chi.NewRouter()
	r.Use(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r)
			fmt.Fprint(w, " ", chi.RouteContext(r.Context()).RoutePattern())
		})
	}, chimw.Timeout(patience), newRig(t).Lock(byID))
	r.Post("/p/{id}", sayKey)
	if got := fetch(t.Context(), serve(t, r), "POST /p/7", nil); got.body != "product::7 /p/{id}" {
		t.Errorf("got %q", got.body)
	}
}

func TestKeyerMayReadTheBodyAndPutItBack(t *testing.T) {
	r := chi.NewRouter()
	r.Use(newRig(t).Lock(keyfunc.Func(func(r *http.Request) (string, error) {
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		return string(body), err
	})))
	r.Post("/", func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	w := httptest.NewRecorder()
	r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader("sku")))
	if w.Body.String() != "sku" {
		t.Errorf("the handler read %q", w.Body)
	}
}

func TestUnknownRewriterBelowTheLockIsReported(t *testing.T) {
	g := newRig(t)
	r := chi.NewRouter()
	r.Use(g.Lock(byID), func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.URL.Path = strings.ToLower(r.URL.Path)
			next.ServeHTTP(w, r)
		})
	})
	r.Post("/p/{id}", sayKey)
	if call(r, "POST /p/ABC"); !strings.Contains(g.logs.String(), "rewritten") {
		t.Errorf("logged %q", g.logs.String())
	}
}
