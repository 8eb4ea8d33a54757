package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"

	"github.com/go-chi/chi/v5"

	"github.com/latchkey/latchkey/keyfunc"
	"github.com/latchkey/latchkey/middleware"
)

type routerKey struct{}

// sell serves the flash sale and has wrk buy until ctx ends. Like a load balancer,
// it deals the connections out to the instances.
func (r *race) sell(ctx context.Context, instances []instance) error {
	routers := make([]http.Handler, len(instances))
	for i, in := range instances {
		router := chi.NewRouter()
		router.With(r.middleware(in)).Post("/products/{id}/buy", r.buy)
		routers[i] = router
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		routers[req.Context().Value(routerKey{}).(int)].ServeHTTP(w, req)
	}))
	var connections atomic.Int64
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, routerKey{}, int(connections.Add(1))%len(routers))
	}
	server.Start()
	defer server.Close()

	script, err := os.CreateTemp("", "buy*.lua")
	if err != nil {
		return err
	}
	defer os.Remove(script.Name())
	_, err = script.WriteString(`wrk.method = "POST"`)
	if err = errors.Join(err, script.Close()); err != nil {
		return err
	}
	// The server counts the sales, so wrk only has to keep up the load until it is killed.
	wrk := exec.CommandContext(ctx, "wrk", "--threads", "1", "--connections", strconv.Itoa(r.callers),
		"--duration", fmt.Sprintf("%.0fs", (2*r.duration+runTimeout).Seconds()), "--script", script.Name(), server.URL+"/products/42/buy")
	out, err := wrk.CombinedOutput()
	if r.over.Load() {
		return nil
	}
	return errors.Join(fmt.Errorf("wrk ended early: %s", out), err)
}

func (r *race) buy(w http.ResponseWriter, req *http.Request) {
	if err := r.work(req.Context()); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = w.Write([]byte("sold\n"))
}

// middleware is Latchkey's own, or for a peer what its users write by hand.
func (r *race) middleware(in instance) func(http.Handler) http.Handler {
	prefix := r.key("product::")
	if in.locker != nil {
		return middleware.Lock(in.locker, keyfunc.Template(prefix+"{id:int}"))
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			served := false
			err := in.lock(req.Context(), []string{prefix + chi.URLParam(req, "id")}, func(context.Context) error {
				served = true
				next.ServeHTTP(w, req)
				return nil
			})
			if !served {
				http.Error(w, err.Error(), http.StatusConflict)
			}
		})
	}
}
