package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/alicebob/miniredis/v2"
	"github.com/go-chi/chi/v5"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/keyfunc"
	"github.com/latchkey/latchkey/middleware"
)

// exampleLocker returns a Locker on an embedded Redis.
func exampleLocker() (locker *guard.Locker, stop func()) {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	if locker, err = guard.New(client); err != nil {
		log.Fatal(err)
	}
	return locker, func() {
		_ = locker.Shutdown(context.Background())
		client.Close()
		server.Close()
	}
}

func show(h http.Handler, method, target string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	fmt.Print(w.Code, " ", w.Body)
}

func buy(w http.ResponseWriter, r *http.Request) {
	lease, _ := guard.LeaseFrom(r.Context())
	fmt.Fprintln(w, "holding", lease.Key())
}

func ExampleLock() {
	locker, stop := exampleLocker()
	defer stop()

	lock := middleware.Lock(locker, keyfunc.Template("product::{id:int}"))

	router := chi.NewRouter()
	router.With(lock).Post("/products/{id}/buy", buy)

	mux := http.NewServeMux()
	mux.Handle("POST /products/{id}/buy", lock(http.HandlerFunc(buy)))

	show(router, "POST", "/products/042/buy")
	show(mux, "POST", "/products/x/buy")
	// Output:
	// 200 holding product::42
	// 400 {"type":"about:blank","title":"Bad Request","status":400,"detail":"id is not an integer"}
}

func ExampleRWLock() {
	locker, stop := exampleLocker()
	defer stop()

	router := chi.NewRouter()
	router.Use(middleware.RWLock(locker, keyfunc.Template("product::{id:int}"), guard.WithWait(0)))
	router.HandleFunc("/products/{id}", buy)

	_ = guard.Run(context.Background(), "product::42", func(context.Context) error {
		show(router, "GET", "/products/42")
		show(router, "PUT", "/products/42")
		return nil
	}, guard.WithLocker(locker), guard.Shared())
	// Output:
	// 200 holding product::42
	// 409 {"type":"about:blank","title":"Conflict","status":409,"detail":"the resource is busy; the request was not run"}
}

func ExampleConfig() {
	locker, stop := exampleLocker()
	defer stop()

	config := middleware.Config{
		Locker: locker,
		OnError: func(w http.ResponseWriter, r *http.Request, err error) {
			if errors.Is(err, guard.ErrBusy) {
				http.Error(w, "an import is running", http.StatusTooManyRequests)
				return
			}
			middleware.WriteError(w, r, err)
		},
	}
	lock := config.Lock(keyfunc.Const("import"), guard.WithWait(0))

	_ = guard.Run(context.Background(), "import", func(context.Context) error {
		show(lock(http.HandlerFunc(buy)), "POST", "/import")
		return nil
	}, guard.WithLocker(locker))
	// Output: 429 an import is running
}

func ExampleLock_backgroundWork() {
	locker, stop := exampleLocker()
	defer stop()
	proceed := make(chan struct{})
	rebuild := func(context.Context) { <-proceed }

	start := func(w http.ResponseWriter, r *http.Request) {
		lease, err := locker.Acquire(r.Context(), "index")
		if err != nil {
			middleware.WriteError(w, r, err)
			return
		}
		go func() {
			rebuild(lease.Context())
			if err := lease.Release(context.Background()); err != nil {
				log.Print(err)
			}
		}()
		w.WriteHeader(http.StatusAccepted)
		fmt.Fprintln(w, "started")
	}
	h := middleware.Lock(locker, keyfunc.Const("index"), guard.WithWait(0))(http.HandlerFunc(start))

	show(h, "POST", "/rebuild")
	show(h, "POST", "/rebuild")
	close(proceed)
	// Output:
	// 202 started
	// 409 {"type":"about:blank","title":"Conflict","status":409,"detail":"the resource is busy; the request was not run"}
}
