package middleware_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-chi/chi/v5"
)

// BenchmarkBodies echoes a body over loopback HTTP, with and without the lock.
func BenchmarkBodies(b *testing.B) {
	for _, body := range []struct {
		name string
		size int
	}{{"empty", 0}, {"60KiB", 60 << 10}, {"10MiB", 10 << 20}} {
		data := make([]byte, body.size)
		echo := func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = w.Write(data)
		}
		run := func(b *testing.B, lock wrapper) {
			s := serve(b, route(lock, echo))
			b.SetBytes(2 * int64(body.size))
			b.ReportAllocs()
			for b.Loop() {
				resp, err := s.Client().Post(s.URL+"/p/7/buy", "", bytes.NewReader(data))
				if err != nil {
					b.Fatal(err)
				}
				n, err := io.Copy(io.Discard, resp.Body)
				if resp.Body.Close(); int(n) != body.size {
					b.Fatal(resp.Status, n, err)
				}
			}
		}
		b.Run(body.name+"/unlocked", func(b *testing.B) { run(b, pass) })
		b.Run(body.name+"/locked", func(b *testing.B) { run(b, newRig(b).Lock(byID)) })
	}
}

// BenchmarkPlaces compares a lock on its route with one that must route ahead.
func BenchmarkPlaces(b *testing.B) {
	for _, place := range []string{"With", "root"} {
		b.Run(place, func(b *testing.B) {
			lock := newRig(b).Lock(byID)
			r := chi.NewRouter()
			if place == "root" {
				r.Use(lock)
				lock = pass
			}
			r.With(lock).Post("/p/{id}", func(http.ResponseWriter, *http.Request) {})
			w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/p/7", nil)
			b.ReportAllocs()
			for b.Loop() {
				if r.ServeHTTP(w, req); w.Code != http.StatusOK {
					b.Fatal(w.Body)
				}
			}
		})
	}
}
