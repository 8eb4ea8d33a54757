// Quickstart is the README's example: a route and a function, each under a lock.
//
//	REDIS_ADDR=localhost:6379 go run ./examples/quickstart
//	curl -X POST localhost:8080/products/42/buy
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	"github.com/go-chi/chi/v5"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/keyfunc"
	"github.com/latchkey/latchkey/middleware"
)

func main() { log.Fatal(run(context.Background())) }

func run(ctx context.Context) error {
	rdb := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	locker, err := guard.New(rdb, guard.WithPrefix("lock:"))
	if err != nil {
		return err
	}
	if err := locker.Ping(ctx); err != nil { // says why Redis cannot hold locks
		return err
	}
	guard.SetDefault(locker)

	// A route: one purchase of each product at a time, on all servers.
	r := chi.NewRouter()
	r.With(middleware.Lock(locker, keyfunc.Template("product::{id:int}"))).Post("/products/{id}/buy", buy)

	// A function: it waits for those purchases, and they wait for it.
	stock, err := guard.Do(ctx, "product::42", func(ctx context.Context) (int, error) {
		lease, _ := guard.LeaseFrom(ctx)
		return 1000, lease.Commit(ctx, func(tx redis.Pipeliner) error { // refused if the lease is gone
			return tx.Set(ctx, "stock:42", 1000, 0).Err()
		})
	})
	if err != nil {
		return err
	}

	fmt.Println(stock, "in stock")
	return http.ListenAndServe(cmp.Or(os.Getenv("LISTEN"), "localhost:8080"), r) //nolint:gosec // an example needs no timeouts
}

func buy(w http.ResponseWriter, r *http.Request) {
	lease, _ := guard.LeaseFrom(r.Context())
	_, _ = fmt.Fprintln(w, "nobody else holds", lease.Key())
}
