package guard_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/relay"
)

func TestNoUpdateIsLostAcrossLockers(t *testing.T) {
	r := newRig(t)
	contend(t, r.rdb, "k", []*guard.Locker{r.locker(), r.locker(), r.locker(), r.locker()}, 50, 5)
	r.noLocksLeft()
}

func TestValueAndErrorComeBackUntouched(t *testing.T) {
	l, mine := newRig(t).locker(), errors.New("mine")
	double := guard.Wrap(strconv.Itoa, func(ctx context.Context, n int) (int, error) {
		equal(t, leaseOf(ctx).Key(), "21")
		return 2 * n, mine
	}, guard.WithLocker(l))
	got, err := double(bg, 21)
	equal(t, got, 42)
	equal(t, err, mine)
}

func TestReleasedHoweverTheFunctionEnds(t *testing.T) {
	r := newRig(t)
	a := r.locker()
	for name, end := range map[string]func(){"return": func() {}, "panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		recovered := make(chan string)
		go func() {
			defer func() { recovered <- fmt.Sprint(recover()) }()
			_ = run(bg, a, name, func(context.Context) error { end(); return errors.New("failed") })
		}()
		equal(t, await(t, recovered) == "boom", name == "panic")
		equal(t, r.rdb.Exists(bg, name).Val(), 0)
	}
}

func TestLockOutlastsACancelledContext(t *testing.T) {
	r := newRig(t)
	a, b := r.locker(guard.WithTTL(time.Second)), r.locker()
	ctx, cancel := context.WithCancel(bg)
	ok(t, run(ctx, a, "k", func(ctx context.Context) error {
		cancel()
		await(t, ctx.Done())
		is(t, run(bg, b, "k", nothing, guard.WithWait(1500*time.Millisecond)), guard.ErrBusy)
		return leaseOf(ctx).Context().Err()
	}))
	ok(t, try(b, "k"))
}

func TestGrantThatRacesACancelIsGivenBack(t *testing.T) {
	r := newRig(t)
	a, link := r.relayed(guard.WithTTL(long))
	link.Stall(relay.Replies)
	ctx, cancel := context.WithCancel(bg)
	done := async(func() error {
		return run(ctx, a, "k", func(context.Context) error { t.Error("ran"); return nil }, guard.WithMinHold(long))
	})
	eventually(t, "the grant", func() bool { return r.rdb.Exists(bg, "k").Val() == 1 })
	cancel()
	equal(t, is(t, await(t, done), context.Canceled).Ran, false)
	link.Heal()
	r.noLocksLeft()
}

func TestCancelDoesNotOvertakeItsOwnAcquire(t *testing.T) {
	r := newRig(t)
	a, link := r.relayed(guard.WithTTL(long))
	link.Stall(relay.Requests, relay.Containing("\r\nA\r\n"))
	ctx, cancel := context.WithTimeout(bg, 50*time.Millisecond)
	defer cancel()
	is(t, run(ctx, a, "k", nothing), guard.ErrUnavailable)
	time.Sleep(600 * time.Millisecond) // long enough for a release to go on another connection
	counter := r.rdb.Get(bg, "latchkey:fence").Val()
	link.Heal()
	eventually(t, "the late acquire", func() bool { return r.rdb.Get(bg, "latchkey:fence").Val() != counter })
	r.noLocksLeft()
}

func TestInnerBusyIsNotSafeToRetry(t *testing.T) {
	r := newRig(t)
	a := r.locker()
	hold(t, r.locker(), "inner")
	e := is(t, run(bg, a, "outer", func(context.Context) error { return try(a, "inner") }), guard.ErrBusy, `"outer"`, `"inner"`)
	equal(t, e.Ran, true)
	equal(t, e.Key, "outer")
	equal(t, is(t, try(a, "inner"), guard.ErrBusy).Ran, false)
}

func TestOptionsAreNotSharedState(t *testing.T) {
	l := newRig(t).locker()
	opts := append(make([]guard.Option, 0, 8), guard.WithLocker(l), guard.WithTTL(7*time.Second))
	var group sync.WaitGroup
	for i := range 50 {
		group.Go(func() {
			key := strconv.Itoa(i)
			err := guard.Run(bg, key, func(ctx context.Context) error {
				if lease := leaseOf(ctx); lease.Key() != key || lease.TTL() != 7*time.Second {
					return fmt.Errorf("%s got %v for %v", key, lease, lease.TTL())
				}
				return nil
			}, opts...)
			if err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	equal(t, opts[:3][2], nil)
}

func TestDefaultLocker(t *testing.T) {
	is(t, guard.Run(bg, "k", nothing), guard.ErrNoLocker)
	r := newRigSerial(t)
	guard.SetDefault(r.locker())
	defer guard.SetDefault(nil)
	ok(t, guard.Run(bg, "k", func(context.Context) error {
		equal(t, r.rdb.Exists(bg, "k").Val(), 1)
		return nil
	}))
}

func TestBadInputNamesItsCause(t *testing.T) {
	r := newRig(t)
	l := r.locker()
	ok(t, r.rdb.HSet(bg, "hash", "a", 1).Err())
	is(t, try(l, ""), guard.ErrInvalidKey, "empty")
	is(t, try(l, strings.Repeat("k", 1025)), guard.ErrInvalidKey, "1025")
	is(t, try(l, "latchkey:fence"), guard.ErrInvalidKey)
	is(t, run(bg, l, "hash", nothing), guard.ErrInvalidKey, "not a string")
	is(t, runAll(bg, l, nil, nothing), guard.ErrInvalidKey)
	is(t, runAll(bg, l, make([]string, 1001), nothing), guard.ErrInvalidKey, "1001")
	ok(t, try(l, strings.Repeat("k", 1024)))
	for text, o := range map[string]guard.Option{
		"WithTTL": guard.WithTTL(99 * time.Millisecond), "WithLimit(0)": guard.WithLimit(0), "WithLimit(10001)": guard.WithLimit(10_001),
		"WithMaxHold": guard.WithMaxHold(-1), "WithMinHold": guard.WithMinHold(guard.Forever),
	} {
		is(t, try(l, "k", o), guard.ErrInvalidOption, text)
	}
	is(t, try(l, "k", guard.Shared(), guard.WithLimit(2)), guard.ErrInvalidOption)

	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { _ = ring.Close() }()
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil), ring} {
		_, err := guard.New(client)
		is(t, err, guard.ErrInvalidOption)
	}
	for _, o := range []guard.LockerOption{guard.WithTTL(0), guard.WithMaxWaiters(0), guard.WithReplicas(-1)} {
		_, err := guard.New(r.rdb, o)
		is(t, err, guard.ErrInvalidOption)
	}
}

func TestEveryHolderHasItsOwnUUID(t *testing.T) {
	r := newRig(t)
	l := r.locker()
	first := hold(t, l, "k")
	if !strings.Contains(r.rdb.Get(bg, "k").Val(), first.Token()) || strings.Contains(fmt.Sprintf("%v %+v", first, first), first.Token()) {
		t.Fatal("the token belongs in Redis, and not in a printed Lease")
	}
	tokens := make(chan string, 20)
	for range cap(tokens) {
		go func() {
			_ = run(bg, l, "k", func(ctx context.Context) error { tokens <- leaseOf(ctx).Token(); return nil })
		}()
	}
	waiters(t, l, "k", 1)
	ok(t, first.Release(bg))
	seen := map[uuid.UUID]bool{uuid.MustParse(first.Token()): true}
	for range cap(tokens) {
		seen[uuid.MustParse(await(t, tokens))] = true
	}
	equal(t, len(seen), 21)
	equal(t, uuid.MustParse(first.Token()).Version(), 4)
	equal(t, uuid.MustParse(first.Token()).Variant(), uuid.RFC4122)
}

func TestReleaseIsForAcquire(t *testing.T) {
	r := newRig(t)
	l := r.locker()
	ok(t, run(bg, l, "k", func(ctx context.Context) error {
		if leaseOf(ctx).Release(bg) == nil {
			t.Error("released a lease that Do owns")
		}
		equal(t, r.rdb.Exists(bg, "k").Val(), 1)
		return nil
	}))

	ctx, cancel := context.WithCancel(bg)
	lease, err := l.Acquire(ctx, "k")
	ok(t, err)
	cancel()
	ok(t, lease.Context().Err())
	ok(t, lease.Release(ctx))
	equal(t, context.Cause(lease.Context()), context.Canceled)
	next := hold(t, r.locker(), "k", guard.WithWait(0))
	ok(t, lease.Release(bg))
	ok(t, set(next, "data", "still held"))
}

func TestPrefixIsOnEveryKeyAndChannel(t *testing.T) {
	r := newRig(t)
	lease := hold(t, r.locker(guard.WithPrefix("app:")), "k")
	equal(t, lease.Key(), "k")
	r.subscribed()
	for _, name := range append(r.rdb.Keys(bg, "*").Val(), r.rdb.PubSubChannels(bg, "*").Val()...) {
		if !strings.HasPrefix(name, "app:") {
			t.Errorf("%q has no prefix", name)
		}
	}
	ok(t, set(lease, "k", "data of the same name"))
	is(t, try(r.locker(), "app:k"), guard.ErrBusy)
}

func TestDoAllGivesBackWhatItTook(t *testing.T) {
	r := newRig(t)
	a, b := r.locker(), r.locker()
	hold(t, b, "y")
	ctx, cancel := context.WithCancel(bg)
	done := async(func() error { return runAll(ctx, a, []string{"z", "y", "x"}, nothing) })
	waiters(t, b, "y", 1)
	ok(t, try(b, "z")) // it holds nothing that sorts after the key it waits for
	cancel()
	equal(t, is(t, await(t, done), context.Canceled).Key, "y")
	ok(t, run(bg, b, "x", nothing, guard.WithWait(time.Second)))
}

func TestDoAllNeverDeadlocks(t *testing.T) {
	r := newRig(t)
	lockers, counts := []*guard.Locker{r.locker(), r.locker()}, make([]int, 4)
	var group sync.WaitGroup
	var order sync.Mutex // tells the race detector what the locks have ensured
	for i := range 12 {
		group.Go(func() {
			for j := range 20 {
				x, y := (i+j)%4, (i+2*j+1)%4
				keys := []string{strconv.Itoa(x), strconv.Itoa(y), strconv.Itoa(x)}
				err := runAll(bg, lockers[i%2], keys, func(ctx context.Context) error {
					order.Lock()
					n := counts[y]
					order.Unlock()
					err := set(leaseOf(ctx), "data", leaseOf(ctx).Key())
					order.Lock()
					defer order.Unlock()
					if counts[y] = n + 1; leaseOf(ctx).Key() != keys[0] {
						t.Errorf("the lease of %v is for %s", keys, leaseOf(ctx).Key())
					}
					return err
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	equal(t, counts[0]+counts[1]+counts[2]+counts[3], 240)
}

func TestAThousandFreeKeysTakeFewRoundTrips(t *testing.T) {
	r := newRig(t)
	l, link := r.relayed()
	keys := numbered("", 1000)
	before := link.Stats().RoundTrips
	ok(t, runAll(bg, l, keys, func(context.Context) error {
		equal(t, r.rdb.Exists(bg, keys...).Val(), 1000)
		return nil
	}))
	if trips := link.Stats().RoundTrips - before; trips > 40 {
		t.Errorf("%d round trips", trips)
	}
}

func TestALoneCallerMakesTwoRoundTrips(t *testing.T) {
	r := newRig(t)
	l, link := r.relayed()
	time.Sleep(50 * time.Millisecond) // the subscription's confirmation
	before := link.Stats().RoundTrips
	for range 100 {
		ok(t, try(l, "k"))
	}
	if trips := link.Stats().RoundTrips - before; trips < 200 || trips > 210 {
		t.Errorf("%d round trips for 100 calls", trips)
	}
}

func TestDoAllCanWaitForever(t *testing.T) {
	r := newRig(t)
	l, first := r.locker(), hold(t, r.locker(), "y")
	done := async(func() error { return runAll(bg, l, []string{"x", "y"}, nothing, guard.WithWait(guard.Forever)) })
	waiters(t, r.locker(), "y", 1)
	ok(t, first.Release(bg))
	ok(t, await(t, done))
}
