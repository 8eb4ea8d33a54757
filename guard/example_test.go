package guard_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
)

// start makes the default Locker, on an embedded Redis.
func start() (rdb *redis.Client, locker *guard.Locker, stop func()) {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	if locker, err = guard.New(rdb, new(journal).logger()); err != nil {
		log.Fatal(err)
	}
	guard.SetDefault(locker)
	return rdb, locker, func() {
		guard.SetDefault(nil)
		_ = locker.Shutdown(context.Background())
		_ = rdb.Close()
		server.Close()
	}
}

func ExampleDo() {
	rdb, _, stop := start()
	defer stop()
	ctx := context.Background()
	rdb.Set(ctx, "stock:42", 1, 0)

	buy := func() {
		sold, err := guard.Do(ctx, "product::42", func(ctx context.Context) (bool, error) {
			stock, err := rdb.Get(ctx, "stock:42").Int()
			if err != nil || stock == 0 {
				return false, err
			}
			return true, rdb.Set(ctx, "stock:42", stock-1, 0).Err()
		})
		fmt.Println(sold, err)
	}
	var buyers sync.WaitGroup
	buyers.Go(buy)
	buyers.Go(buy)
	buyers.Wait()
	// Unordered output:
	// true <nil>
	// false <nil>
}

func ExampleDoAll() {
	_, _, stop := start()
	defer stop()
	ctx := context.Background()

	var balance *redis.IntCmd
	_, err := guard.DoAll(ctx, []string{"account::7", "account::3"}, func(ctx context.Context) (bool, error) {
		lease, _ := guard.LeaseFrom(ctx)
		return true, lease.Commit(ctx, func(p redis.Pipeliner) error {
			p.DecrBy(ctx, "balance:7", 10)
			balance = p.IncrBy(ctx, "balance:3", 10)
			return nil
		})
	})
	fmt.Println(balance.Val(), err)
	// Output: 10 <nil>
}

func ExampleWrap() {
	_, _, stop := start()
	defer stop()
	ctx := context.Background()
	refund := func(ctx context.Context, _ int) (string, error) {
		lease, _ := guard.LeaseFrom(ctx)
		return "refunded under " + lease.Key(), nil
	}

	refundOnce := guard.Wrap(func(order int) string { return fmt.Sprint("order::", order) }, refund)
	fmt.Println(refundOnce(ctx, 7))
	// Output: refunded under order::7 <nil>
}

func ExampleError() {
	_, locker, stop := start()
	defer stop()
	ctx := context.Background()
	other, _ := locker.Acquire(ctx, "report")
	defer func() { _ = other.Release(ctx) }()
	build := func(context.Context) error { return nil }

	err := guard.Run(ctx, "report", build, guard.WithWait(0))
	if e, ok := errors.AsType[*guard.Error](err); ok && !e.Ran {
		fmt.Println("safe to retry:", err)
	}
	// Output: safe to retry: latchkey: key "report": lock is busy: another caller holds it
}

func ExampleShared() {
	_, locker, stop := start()
	defer stop()
	ctx := context.Background()
	reader, _ := locker.Acquire(ctx, "catalogue", guard.Shared())
	defer func() { _ = reader.Release(ctx) }()
	read := func(context.Context) error { return nil }

	err := guard.Run(ctx, "catalogue", read, guard.Shared())
	fmt.Println("a second reader:", err)
	fmt.Println("a writer is kept out:", errors.Is(guard.Run(ctx, "catalogue", read, guard.WithWait(0)), guard.ErrBusy))
	// Output:
	// a second reader: <nil>
	// a writer is kept out: true
}

func ExampleWithLimit() {
	_, _, stop := start()
	defer stop()
	ctx := context.Background()
	export := func(context.Context) error { return nil }

	err := guard.Run(ctx, "exports", export, guard.WithLimit(5))
	fmt.Println(err)
	// Output: <nil>
}

func ExampleWithMinHold() {
	_, _, stop := start()
	defer stop()
	ctx := context.Background()
	sendDigest := func(context.Context) error { fmt.Println("sent"); return nil }

	for range 2 { // two servers whose clocks differ
		err := guard.Run(ctx, "cron::digest", sendDigest, guard.WithWait(0), guard.WithMinHold(30*time.Second))
		if errors.Is(err, guard.ErrBusy) {
			fmt.Println("another server has done it")
		}
	}
	// Output:
	// sent
	// another server has done it
}

func ExampleLocker_Acquire() {
	_, locker, stop := start()
	defer stop()
	responded, done := make(chan bool), make(chan bool)
	transcode := func(ctx context.Context) { <-responded; fmt.Println("still held:", ctx.Err() == nil) }

	handler := func(ctx context.Context) error {
		lease, err := locker.Acquire(ctx, "video::7")
		if err != nil {
			return err
		}
		go func() {
			transcode(lease.Context())
			if err := lease.Release(ctx); err != nil {
				log.Print(err)
			}
			close(done)
		}()
		return nil
	}
	fmt.Println("the handler returned:", guard.Run(context.Background(), "video::7", handler))
	close(responded)
	<-done
	// Output:
	// the handler returned: <nil>
	// still held: true
}

func ExampleLocker_Revoke() {
	_, locker, stop := start()
	defer stop()
	ctx := context.Background()
	stuck, _ := locker.Acquire(ctx, "import")

	state, _ := locker.Inspect(ctx, "import")
	fmt.Println(len(state.Holders), locker.Revoke(ctx, "import"))
	fmt.Println(stuck.Release(ctx))
	// Output:
	// 1 <nil>
	// latchkey: key "import": lease lost: revoked
}
