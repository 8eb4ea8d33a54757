package keyfunc_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/latchkey/latchkey/keyfunc"
)

// echoKey answers with the first key, or with the error.
func echoKey(template string) http.HandlerFunc {
	p := keyfunc.Template(template)
	return func(w http.ResponseWriter, r *http.Request) {
		keys, err := p.Keys(r)
		if err != nil {
			keys = []string{err.Error()}
		}
		fmt.Fprint(w, keys[0])
	}
}

func get(h http.Handler, target string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w.Body.String()
}

// encode spells value as a client might, with some bytes escaped without need.
func encode(rnd *rand.Rand, value string) string {
	var b strings.Builder
	for _, c := range []byte(value) {
		if strings.IndexByte("%/ ", c) >= 0 || c > '~' || rnd.IntN(4) == 0 {
			fmt.Fprintf(&b, []string{"%%%02X", "%%%02x"}[rnd.IntN(2)], c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}

func TestParametersAreDecodedExactlyOnce(t *testing.T) {
	const template = "{a:raw}:{b:raw}"
	h := echoKey(template)
	onChi := func(mws ...func(http.Handler) http.Handler) http.Handler {
		r := chi.NewRouter()
		r.Use(mws...)
		r.Get("/p/{a}/q/{b}", h)
		return r
	}
	mux := http.NewServeMux()
	mux.Handle("/p/{a}/q/{b}", h)
	nested := chi.NewRouter()
	nested.Route("/p/{a}", func(r chi.Router) { r.Get("/q/{b}", h) })
	muxInChi := chi.NewRouter()
	muxInChi.Mount("/p", mux)
	chiInMux := http.NewServeMux()
	chiInMux.Handle("/p/{a}/", onChi())

	for name, tt := range map[string]struct {
		router         http.Handler
		prefix, suffix string
	}{
		"ServeMux":        {router: mux},
		"chi":             {router: onChi()},
		"nested chi":      {router: nested},
		"ServeMux in chi": {router: muxInChi},
		"chi in ServeMux": {router: chiInMux},
		"CleanPath":       {onChi(chimw.CleanPath), "/x/..", "//"},
		"StripSlashes":    {onChi(chimw.StripSlashes), "", "/"},
		"URLFormat":       {onChi(chimw.URLFormat), "", ".json"},
		"StripPrefix":     {http.StripPrefix("/v1", onChi()), "/v1", ""},
	} {
		rnd := rand.New(rand.NewPCG(1, 2))
		for range 2000 {
			parts := []string{"%", "%25", "%37", "2", "5", "7", "x", " ", "é", ":", "+"}
			a, b := pick(rnd, parts, 3), pick(rnd, parts, 3)
			want, _ := keyfunc.Template(template).Key(a, b)
			target := tt.prefix + "/p/" + encode(rnd, a) + "/q/" + encode(rnd, b) + tt.suffix
			got := get(tt.router, target)
			// These two hide whether chi decoded, so a literal % may be refused.
			mayRefuse := (name == "StripSlashes" || name == "URLFormat") && strings.Contains(a+b, "%")
			if got != want && (!mayRefuse || !strings.Contains(got, "ambiguous")) {
				t.Fatalf("%s: %s gives %q, want %q", name, target, got, want)
			}
		}
	}
}

func TestNearestRouterNamesTheParameter(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/shops/{shop}/items/{id}", echoKey("{id}"))
	r := chi.NewRouter()
	r.Mount("/shops/{id}", mux)
	if got := get(r, "/shops/1/items/2"); got != "2" {
		t.Errorf("got %q, want the ServeMux's 2", got)
	}
}

func TestEmptyParameterIsNotAnUndeclaredOne(t *testing.T) {
	r := chi.NewRouter()
	r.Get("/p/{id}/x", echoKey("{id}"))
	r.Get("/other/{sku}", echoKey("{id}"))
	mux := http.NewServeMux()
	mux.Handle("/p/{id...}", echoKey("{id}"))
	mux.Handle("/other/{sku}", echoKey("{id}"))

	for _, got := range []string{get(r, "/p//x"), get(mux, "/p/")} {
		if !strings.Contains(got, "id is missing or empty") {
			t.Errorf("empty value: got %q", got)
		}
	}
	for _, got := range []string{get(r, "/other/1"), get(mux, "/other/1")} {
		if !strings.Contains(got, keyfunc.ErrNoParam.Error()) {
			t.Errorf("undeclared parameter: got %q", got)
		}
	}
}

func TestQueryAndHeaderRepeatsMustAgree(t *testing.T) {
	p := keyfunc.Template("{header.host}:{header.x-tenant}:{query.sku}")
	for _, tt := range []struct {
		query   string
		tenants []string
		want    string // or the name of the bad value
	}{
		{"sku=a+b%3A", []string{"t"}, "example.com:t:a b%3A"},
		{"sku=a&sku=%61", []string{"t", "t"}, "example.com:t:a"},
		{"sku=a&sku=b", []string{"t"}, "query.sku"},
		{"sku=&sku=b", []string{"t"}, "query.sku"},
		{"", []string{"t"}, "query.sku"},
		{"sku=a", []string{"t", "u"}, "header.x-tenant"},
		{"sku=a", nil, "header.x-tenant"},
	} {
		r := httptest.NewRequest(http.MethodGet, "/?"+tt.query, nil)
		r.Header["X-Tenant"] = tt.tenants
		keys, err := p.Keys(r)
		if bad, ok := errors.AsType[*keyfunc.ValueError](err); ok {
			keys = []string{bad.Name}
		}
		if len(keys) != 1 || keys[0] != tt.want {
			t.Errorf("%q with %q: got %q, %v; want %q", tt.query, tt.tenants, keys, err, tt.want)
		}
	}
}
