// Cron runs a scheduled job at most once for each tick, however many instances
// have the schedule. Start it in several terminals: each tick shows in one.
//
//	REDIS_URL=redis://localhost:6379 go run ./examples/cron
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/latchkey/latchkey/examples/internal/redisurl"
	"github.com/latchkey/latchkey/guard"
)

// lateness is how far behind the first instance another may reach a tick.
const lateness = time.Minute

type job func(ctx context.Context, tick time.Time) error

// once runs work for tick, unless another instance has taken that tick.
func once(ctx context.Context, locker *guard.Locker, tick time.Time, work job) error {
	key := fmt.Sprintf("report::%d", tick.UnixMilli())
	// Without the minimum hold, an instance whose clock is behind would find the
	// lock free again after a quick job, and repeat it.
	err := guard.Run(ctx, key, func(ctx context.Context) error { return work(ctx, tick) },
		guard.WithLocker(locker), guard.WithName("report"), guard.WithWait(0), guard.WithMinHold(lateness))

	// With Ran set, the busy lock was one that work itself asked for.
	if e, ok := errors.AsType[*guard.Error](err); ok && !e.Ran && errors.Is(err, guard.ErrBusy) {
		return nil
	}
	return err
}

// schedule offers work at each multiple of period, until ctx ends.
func schedule(ctx context.Context, locker *guard.Locker, period time.Duration, work job) {
	for {
		tick := time.Now().Truncate(period).Add(period)
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(tick)):
		}
		if err := once(ctx, locker, tick, work); err != nil && ctx.Err() == nil {
			log.Print(err)
		}
	}
}

func main() {
	err := run(context.Background(), os.Getenv("REDIS_URL"), 2*time.Second, func(_ context.Context, tick time.Time) error {
		_, err := fmt.Printf("process %d made the report for %s\n", os.Getpid(), tick.Format(time.TimeOnly))
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

// run is one instance. It ends with ctx, or on Ctrl-C.
func run(ctx context.Context, redisURL string, period time.Duration, work job) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	rdb, err := redisurl.Open(redisURL)
	if err != nil {
		return err
	}
	defer rdb.Close()
	locker, err := guard.New(rdb, guard.WithPrefix("example:cron:"))
	if err != nil {
		return err
	}
	schedule(ctx, locker, period, work)
	return locker.Shutdown(context.WithoutCancel(ctx))
}
