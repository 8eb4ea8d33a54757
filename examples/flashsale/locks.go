package main

import (
	"net/http"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/latchkey/latchkey/guard"
)

// latchkey names the one lock that must not oversell.
const latchkey = "latchkey"

// locks are the ways to guard a purchase, in the order of the table.
var locks = []struct {
	name  string
	route func(shop, chi.Router, *guard.Locker)
}{
	{"none", shop.routeUnlocked},
	{"mutex", shop.routeMutex},
	{latchkey, shop.route},
}

func (s shop) routeUnlocked(r chi.Router, _ *guard.Locker) {
	r.Post("/products/{id}/buy", s.buyUnfenced)
}

// routeMutex is right for one process, and knows nothing of the others.
func (s shop) routeMutex(r chi.Router, _ *guard.Locker) {
	var mu sync.Mutex
	r.Post("/products/{id}/buy", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		s.buyUnfenced(w, r)
	})
}

// buyUnfenced is buy with a plain SET, as there is no lease to commit under.
func (s shop) buyUnfenced(w http.ResponseWriter, r *http.Request) {
	if key, stock, ok := s.inStock(w, r); ok {
		reply(w, stock-1, s.rdb.Set(r.Context(), key, stock-1, 0).Err())
	}
}
