package guardtest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/guard/guardtest"
)

// buy is the code under test.
func buy(ctx context.Context, locker *guard.Locker, charge func()) error {
	return guard.Run(ctx, "product::42", func(ctx context.Context) error {
		charge()
		lease, _ := guard.LeaseFrom(ctx)
		return lease.Commit(ctx, func(p redis.Pipeliner) error {
			p.Decr(ctx, "stock:42")
			p.Incr(ctx, "sold:42")
			return nil
		})
	}, guard.WithLocker(locker))
}

func TestBuyWhenBusy(t *testing.T) {
	locker := guardtest.New(t, guard.WithWait(0))
	free := guardtest.Busy(t, locker, "product::42")
	if err := buy(t.Context(), locker, func() {}); !errors.Is(err, guard.ErrBusy) {
		t.Fatalf("got %v, want ErrBusy", err)
	}
	free()
	if err := buy(t.Context(), locker, func() {}); err != nil {
		t.Fatal(err)
	}
	if sold := guardtest.Client(t, locker).Get(t.Context(), "sold:42").Val(); sold != "1" {
		t.Fatalf("sold %q", sold)
	}
}

func TestBuyWhenLost(t *testing.T) {
	locker := guardtest.New(t)
	err := buy(t.Context(), locker, func() { guardtest.Lose(t, locker, "product::42") })
	if !errors.Is(err, guard.ErrLost) {
		t.Fatalf("got %v, want ErrLost", err)
	}
	if guardtest.Client(t, locker).Exists(t.Context(), "sold:42").Val() != 0 {
		t.Fatal("sold without the lock")
	}
}

func TestWaitersAndRenewalsWorkOnTheEmbeddedServer(t *testing.T) {
	locker := guardtest.New(t, guard.WithTTL(time.Second), guard.WithPrefix("lock:"))
	free, done := guardtest.Busy(t, locker, "product::42"), make(chan error, 20)
	for range cap(done) {
		go func() { done <- buy(t.Context(), locker, func() {}) }()
	}
	time.Sleep(1500 * time.Millisecond)
	if len(done) > 0 {
		t.Fatalf("one got in: %v", <-done)
	}
	free()
	for range cap(done) {
		if err := <-done; err != nil {
			t.Error(err)
		}
	}
}
