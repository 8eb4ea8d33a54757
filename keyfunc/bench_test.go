package keyfunc_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/latchkey/latchkey/keyfunc"
)

func BenchmarkKeys(b *testing.B) {
	onMux := httptest.NewRequest(http.MethodGet, "/p/42/"+id+"/007?sku=blue-42&page=2", nil)
	onMux.Header.Set("X-Tenant", "Acme")
	mux := http.NewServeMux()
	mux.HandleFunc("/p/{n}/{uuid}/{padded}", func(http.ResponseWriter, *http.Request) {})
	mux.ServeHTTP(httptest.NewRecorder(), onMux)

	route := chi.NewRouteContext()
	route.URLParams.Add("n", "42")
	onChi := onMux.WithContext(context.WithValue(b.Context(), chi.RouteCtxKey, route))

	for _, bb := range []struct {
		name  string
		keyer keyfunc.Keyer
		r     *http.Request
	}{
		{"chi", keyfunc.Template("p::{n}"), onChi},
		{"ServeMux", keyfunc.Template("p::{n}"), onMux},
		{"int", keyfunc.Template("p::{n:int}"), onMux},
		{"uuid", keyfunc.Template("p::{uuid:uuid}"), onMux},
		{"two spellings", keyfunc.Template("p::{padded}"), onMux},
		{"query", keyfunc.Template("p::{query.sku}"), onMux},
		{"header", keyfunc.Template("p::{header.X-Tenant}"), onMux},
		{"lower", keyfunc.Template("p::{header.X-Tenant:lower}"), onMux},
		{"Const", keyfunc.Const("p"), onMux},
		{"Func", keyfunc.Func(func(r *http.Request) (string, error) { return r.Host, nil }), onMux},
		{"All", keyfunc.All(keyfunc.Template("p::{n}"), keyfunc.Template("t::{header.X-Tenant}")), onMux},
	} {
		b.Run(bb.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := bb.keyer.Keys(bb.r); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
