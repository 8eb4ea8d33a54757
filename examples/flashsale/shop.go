package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"strconv"

	"github.com/go-chi/chi/v5"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/keyfunc"
	"github.com/latchkey/latchkey/middleware"
)

// shop sells products whose stock is a number in Redis.
type shop struct {
	rdb    *redis.Client
	prefix string // before each of its keys
}

// route lets one purchase of a product run at a time, across all processes.
func (s shop) route(r chi.Router, locker *guard.Locker) {
	r.With(middleware.Lock(locker, keyfunc.Template("product::{id:int}"))).Post("/products/{id}/buy", s.buy)
}

// buy reads the stock, checks it and writes it back.
func (s shop) buy(w http.ResponseWriter, r *http.Request) {
	key, stock, ok := s.inStock(w, r)
	if !ok {
		return
	}
	// Commit writes only if Redis still has this request's lease, so a process
	// that was paused after the read cannot overwrite later sales.
	lease, _ := guard.LeaseFrom(r.Context())
	err := lease.Commit(r.Context(), func(tx redis.Pipeliner) error {
		return tx.Set(r.Context(), key, stock-1, 0).Err()
	})
	reply(w, stock-1, err)
}

// inStock reads the product's stock. If there is none, it answers the request.
func (s shop) inStock(w http.ResponseWriter, r *http.Request) (key string, stock int, ok bool) {
	id, err := strconv.Atoi(chi.URLParam(r, "id"))
	if err != nil {
		http.NotFound(w, r)
		return "", 0, false
	}
	key = s.stockKey(id)
	stock, err = s.rdb.Get(r.Context(), key).Int()
	switch {
	case errors.Is(err, redis.Nil):
		http.NotFound(w, r)
	case err != nil:
		reply(w, 0, err)
	case stock <= 0:
		http.Error(w, "sold out", http.StatusGone)
	}
	return key, stock, err == nil && stock > 0
}

// stockKey is not the lock's key: a lock needs its key to itself.
func (s shop) stockKey(id int) string { return s.prefix + "stock:" + strconv.Itoa(id) }

func reply(w http.ResponseWriter, left int, err error) {
	if err != nil {
		if !errors.Is(err, context.Canceled) { // the buyer left
			log.Print(err)
		}
		http.Error(w, "the purchase is not confirmed", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]int{"left": left})
}
