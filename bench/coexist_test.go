package main

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
)

// A service runs work under its lock on product 42.
type service func(context.Context, work) error

// A fleet is one service that has moved to Latchkey and one that has not.
type fleet struct {
	moved, unmoved service
	servers        []*redis.Client
	keys           []string // what the lock is called in Redis
}

func bind[L any](with func(context.Context, L, work) error, locks L) service {
	return func(ctx context.Context, w work) error { return with(ctx, locks, w) }
}

// askingAgain restarts a wait after a second. A rueidislock waiter can miss its wake-up
// whoever holds the key: a failed attempt races with the removal of the waiter's gate.
func askingAgain(s service) service {
	return func(ctx context.Context, w work) error {
		for ctx.Err() == nil {
			entered := false
			attempt, cancel := context.WithCancel(ctx)
			timer := time.AfterFunc(time.Second, cancel)
			err := s(attempt, func(ctx context.Context) error {
				if entered = timer.Stop(); !entered {
					return context.Canceled
				}
				return w(ctx)
			})
			cancel()
			if entered {
				return err
			}
		}
		return ctx.Err()
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eachFleet runs test on fresh servers for every library that one can move from.
func eachFleet(t *testing.T, test func(*testing.T, fleet)) {
	for _, name := range []string{"redsync", "redsync on 3 servers", "redislock", "SET NX", "rueidislock on 1 key", "rueidislock on 3 keys"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newFleet(t, name))
		})
	}
}

func newFleet(t *testing.T, name string) fleet {
	client := redistest.Start(t).Client(t)
	f := fleet{servers: []*redis.Client{client}, keys: []string{"product::42"}}
	with, newLocker := withLatchkey, func(c *redis.Client) (*guard.Locker, error) { return guard.New(c) }
	viaRueidislock := func(majority int32) service {
		// The default TryNextAfter fails an attempt that a busy machine holds up for 20 ms.
		locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption: rueidis.ClientOption{InitAddress: []string{client.Options().Addr}}, KeyMajority: majority, TryNextAfter: time.Minute,
		})
		check(t, err)
		t.Cleanup(locks.Close)
		return askingAgain(bind(withRueidislock, locks))
	}
	switch name {
	case "redsync":
		f.unmoved = bind(withRedsync, redsync.New(goredis.NewPool(client)))
	case "redsync on 3 servers":
		f.servers = append(f.servers, redistest.Start(t).Client(t), redistest.Start(t).Client(t))
		var (
			clients []redis.UniversalClient
			pools   []redsyncredis.Pool
		)
		for _, c := range f.servers {
			clients, pools = append(clients, c), append(pools, goredis.NewPool(c))
		}
		f.unmoved = bind(withRedsync, redsync.New(pools...))
		newLocker = func(*redis.Client) (*guard.Locker, error) { return guard.NewQuorum(clients) }
	case "redislock":
		f.unmoved = bind(withRedislock, redislock.New(client))
	case "SET NX":
		f.unmoved = bind(withSetNX, client)
	case "rueidislock on 1 key":
		f.unmoved, newLocker, f.keys = viaRueidislock(1), lockerBesideRueidislock, []string{"rueidislock:0:product::42"}
	case "rueidislock on 3 keys":
		f.unmoved, with = viaRueidislock(2), withLatchkeyBesideThreeKeys
		f.keys = []string{"rueidislock:0:product::42", "rueidislock:1:product::42", "rueidislock:2:product::42"}
	}
	locker, err := newLocker(client)
	check(t, err)
	t.Cleanup(func() { check(t, locker.Shutdown(context.Background())) })
	f.moved = bind(with, locker)
	return f
}

// eachDirection runs test with Latchkey first, and again with the other library first.
func eachDirection(t *testing.T, test func(t *testing.T, f fleet, first, second service)) {
	t.Run("Latchkey first", func(t *testing.T) {
		eachFleet(t, func(t *testing.T, f fleet) { test(t, f, f.moved, f.unmoved) })
	})
	t.Run("Latchkey second", func(t *testing.T) {
		eachFleet(t, func(t *testing.T, f fleet) { test(t, f, f.unmoved, f.moved) })
	})
}

var uuidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// values returns what the lock's keys hold on every server; a missing key is empty.
func (f fleet) values(t *testing.T) (values []string) {
	for _, server := range f.servers {
		for _, key := range f.keys {
			value, err := server.Get(t.Context(), key).Result()
			if !errors.Is(err, redis.Nil) {
				check(t, err)
			}
			if len(f.servers) > 1 {
				// A quorum Locker goes on writing its fence after the grant, so only its token stays the same.
				value = cmp.Or(uuidPattern.FindString(value), value)
			}
			values = append(values, value)
		}
	}
	return values
}

// hold returns once s has the lock, with the values that it stored and a way to end the hold.
func (f fleet) hold(t *testing.T, s service) (values []string, release func() error) {
	entered, leave, result := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func() {
		result <- s(context.Background(), func(context.Context) error { close(entered); <-leave; return nil })
	}()
	select {
	case <-entered:
	case err := <-result:
		t.Fatalf("no lock: %v", err)
	}
	release = sync.OnceValue(func() error { close(leave); return <-result })
	t.Cleanup(func() { _ = release() })
	// A majority lock is granted before its last key is written.
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(ms) {
		if values = f.values(t); !slices.Contains(values, "") {
			return values, release
		}
		if time.Now().After(deadline) {
			t.Fatalf("the holder stored %q under %q", values, f.keys)
		}
	}
}

func TestAHolderKeepsTheOtherLibraryOut(t *testing.T) {
	eachDirection(t, func(t *testing.T, f fleet, holder, other service) {
		stored, release := f.hold(t, holder)
		ctx, cancel := context.WithTimeout(t.Context(), 300*ms)
		defer cancel()
		if err := other(ctx, func(context.Context) error { t.Error("two holders"); return nil }); err == nil {
			t.Error("a call that met a held lock reported no error")
		}
		if now := f.values(t); !slices.Equal(now, stored) {
			t.Errorf("the holder's value went from %q to %q", stored, now)
		}

		ctx, cancel = context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		waiter := make(chan error)
		go func() { waiter <- other(ctx, func(context.Context) error { return nil }) }()
		if err := errors.Join(release(), <-waiter); err != nil {
			t.Errorf("handing over: %v", err)
		}
	})
}

func TestALateReleaseLeavesTheOtherLibrarysLock(t *testing.T) {
	eachDirection(t, func(t *testing.T, f fleet, late, next service) {
		stale, releaseLate := f.hold(t, late)
		// As if the lease had run out. A quorum Locker that still has a majority puts its key back.
		for slices.Max(f.values(t)) != "" {
			for _, server := range f.servers {
				check(t, server.Del(t.Context(), f.keys...).Err())
			}
			time.Sleep(50 * ms)
		}
		stored, release := f.hold(t, next)
		_ = releaseLate() // some libraries report the loss and some do not
		for i, now := range f.values(t) {
			if now != stored[i] && stored[i] != stale[i] {
				t.Errorf("the holder's value went from %q to %q", stored[i], now)
			}
		}
		check(t, release())
	})
}

func TestAMixedFleetLosesNoUpdate(t *testing.T) {
	eachFleet(t, func(t *testing.T, f fleet) {
		const callsEach = 20
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		data := f.servers[0]
		check(t, data.Set(ctx, "sold", 0, 0).Err())
		buy := func(ctx context.Context) error {
			sold, err := data.Get(ctx, "sold").Int()
			time.Sleep(ms) // room for a second holder to read the same number
			return errors.Join(err, data.Set(ctx, "sold", sold+1, 0).Err())
		}
		services := []service{f.moved, f.unmoved, f.moved}
		check(t, forEach(len(services), func(i int) error {
			for range callsEach {
				if err := services[i](ctx, buy); err != nil {
					return err
				}
				time.Sleep(3 * ms) // the libraries share no queue, so the key must fall free now and then
			}
			return nil
		}))
		if sold, err := data.Get(ctx, "sold").Int(); sold != callsEach*len(services) {
			t.Errorf("sold %d, want %d; error: %v", sold, callsEach*len(services), err)
		}
	})
}
