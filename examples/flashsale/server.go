package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/go-chi/chi/v5"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/trace"

	"github.com/latchkey/latchkey/examples/internal/redisurl"
	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/tracing/otlp"
)

const (
	// serverEnv makes this program one of the servers. It holds the key prefix.
	serverEnv = "FLASHSALE_SERVER"
	// embeddedEnv tells a server that its Redis is the embedded one.
	embeddedEnv = "FLASHSALE_EMBEDDED"
	// traceHeader tells a buyer the trace of the purchase.
	traceHeader = "Trace-Id"
	// grace bounds each step of a shutdown.
	grace = 5 * time.Second
)

// endpoints holds one server's base URL for each lock's name.
type endpoints map[string]string

// runServer serves the shop on one port for each lock, prints its endpoints,
// and stops when ctx ends or its standard input closes.
func runServer(ctx context.Context, prefix string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()

	var middlewares chi.Middlewares
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" || os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != "" {
		flush, err := otlp.Setup(ctx)
		if err != nil {
			return err
		}
		defer shutDown("exporting telemetry", flush)
		middlewares = chi.Middlewares{otelhttp.NewMiddleware("shop"), tellTrace}
	}

	rdb, err := redisurl.Open(os.Getenv("REDIS_URL"))
	if err != nil {
		return err
	}
	defer func() { _ = rdb.Close() }()
	logger := slog.Default()
	if os.Getenv(embeddedEnv) != "" {
		// Each server would warn that miniredis cannot be asked how it is set up.
		logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	}
	locker, err := guard.New(rdb, guard.WithPrefix(prefix), guard.WithLogger(logger))
	if err != nil {
		return err
	}
	defer shutDown("releasing locks", locker.Shutdown)
	if err := locker.Ping(ctx); err != nil {
		return err
	}

	urls := endpoints{}
	for _, lock := range locks {
		router := chi.NewRouter()
		router.Use(middlewares...)
		lock.route(shop{rdb, prefix}, router, locker)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		server := &http.Server{Handler: router, ReadHeaderTimeout: time.Minute}
		defer shutDown("finishing requests", server.Shutdown)
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				log.Print(err)
				cancel()
			}
		}()
		urls[lock.name] = "http://" + listener.Addr().String()
	}
	if err := json.NewEncoder(os.Stdout).Encode(urls); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func tellTrace(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if span := trace.SpanContextFromContext(r.Context()); span.IsSampled() {
			w.Header().Set(traceHeader, span.TraceID().String())
		}
		next.ServeHTTP(w, r)
	})
}

// shutDown runs one step of a shutdown. A failure must not stop the next.
func shutDown(step string, stop func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if err := stop(ctx); err != nil {
		log.Printf("%s: %v", step, err)
	}
}
