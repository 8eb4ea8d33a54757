// Flashsale sells a limited stock through four server processes, three times:
// with no lock, with a sync.Mutex in each process, and with Latchkey. It prints
// what each sold, and fails unless Latchkey sold exactly the stock.
//
// The code to copy is in shop.go. The other files run the experiment.
//
// Usage:
//
//	flashsale [-serve] [-stock n]
//
// It uses the server in REDIS_URL, where it touches only keys under a random
// prefix and deletes them at the end. Without that, it starts a private
// redis-server if one is on the PATH, and an embedded Redis otherwise.
//
// With OTEL_EXPORTER_OTLP_ENDPOINT set it exports traces and metrics, and prints
// the trace ID of the slowest purchase.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9/logging"

	"github.com/latchkey/latchkey/examples/internal/redisurl"
)

const (
	servers         = 4
	buyers          = 200
	attemptsPerUnit = 3
	product         = 42
	maxStock        = 100_000_000
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("flashsale: ")
	logging.Disable() // go-redis would repeat errors that are reported anyway
	serve := flag.Bool("serve", false, "keep the Latchkey shop open for curl, wrk or JMeter")
	stock := flag.Int("stock", 1000, "units on sale; the buyers make three attempts for each")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q: see -help", flag.Arg(0))
	}
	if *stock < 1 || *stock > maxStock {
		log.Fatalf("-stock must be from 1 to %d", maxStock)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop)   // a second Ctrl-C ends it at once
	signal.Ignore(syscall.SIGPIPE) // or piping into head would skip the clean-up

	var err error
	switch prefix := os.Getenv(serverEnv); {
	case prefix != "":
		err = runServer(ctx, prefix)
	case *serve:
		err = withShop(ctx, *stock, keepOpen)
	default:
		err = withShop(ctx, *stock, compare)
	}
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	if err != nil {
		log.Fatal(err)
	}
}

// withShop starts Redis and the servers, calls use, and clears everything away.
func withShop(ctx context.Context, stock int, use func(context.Context, shop, *fleet, int) error) error {
	backend, err := startBackend(ctx)
	if err != nil {
		return err
	}
	defer backend.stop()
	rdb, err := redisurl.Open(backend.url)
	if err != nil {
		return err
	}
	defer func() { _ = rdb.Close() }()
	fmt.Printf("Redis: %s, at %s\n", backend.name, rdb.Options().Addr)
	if err := rdb.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("reaching Redis: %w", err)
	}

	s := shop{rdb, "flashsale:" + rand.Text()[:8] + ":"}
	defer shutDown("deleting the keys under "+s.prefix, func(ctx context.Context) error {
		// A fence counter is all that a Locker leaves behind.
		return rdb.Del(ctx, s.stockKey(product), s.prefix+"latchkey:fence").Err()
	})
	f, err := startFleet(ctx, backend, s.prefix)
	if err != nil {
		return err
	}
	defer f.stop()
	return use(ctx, s, f, stock)
}
