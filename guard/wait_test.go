package guard_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/relay"
)

// mortal returns a Locker, and a function after which Redis never hears from it.
func (r *rig) mortal(opts ...guard.LockerOption) (*guard.Locker, func()) {
	l, link := r.relayed(opts...)
	return l, func() { link.Refuse(); link.Cut() }
}

// pushes reports whether a grant reaches b by push: b's requests are held up,
// so it cannot have asked.
func pushes(t *testing.T, a, b *guard.Locker, key string, links ...*relay.Relay) {
	t.Helper()
	first, entered := hold(t, a, key), make(chan bool, 1)
	done := enqueue(t, b, key, 1, func(context.Context) error { entered <- true; return nil }, guard.WithTTL(long))
	time.Sleep(100 * time.Millisecond) // for the subscription
	for _, link := range links {
		link.Stall(relay.Requests, relay.Not(relay.Subscribers()))
	}
	ok(t, first.Release(bg))
	await(t, entered)
	for _, link := range links {
		link.Heal()
	}
	ok(t, await(t, done))
}

func TestGrantIsPushed(t *testing.T) {
	r := newRig(t)
	b, link := r.relayed()
	pushes(t, r.locker(), b, "a key with spaces\nand \xff bytes", link)
}

func TestWaiterEntersWithoutItsPush(t *testing.T) {
	for name, fault := range map[string]func(*relay.Relay){
		"unconfirmed": func(l *relay.Relay) { l.Stall(relay.Requests, relay.Subscribers()); l.Cut(relay.Subscribers()) },
		"cut":         func(l *relay.Relay) { l.CutAt(relay.Both, relay.Subscribers()); l.Cut(relay.Subscribers()) },
		"swallowed":   func(l *relay.Relay) { l.Swallow(relay.Replies, relay.Subscribers()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			b, link := r.relayed(guard.WithTTL(long))
			fault(link)
			first, start := hold(t, r.locker(), "k", guard.WithTTL(long)), time.Now()
			done := enqueue(t, b, "k", 1, nothing)
			before := link.Stats().RoundTrips
			time.Sleep(time.Second)
			if perSecond := float64(link.Stats().RoundTrips-before) / time.Since(start).Seconds(); perSecond > 150 {
				t.Errorf("%.0f round trips a second", perSecond)
			}
			ok(t, first.Release(bg))
			ok(t, await(t, done))
		})
	}
}

func TestCrashedHolderBlocksForOneLease(t *testing.T) {
	r := newRig(t)
	a, kill := r.mortal(guard.WithTTL(time.Second))
	hold(t, a, "k")
	done := enqueue(t, r.locker(guard.WithTTL(long)), "k", 1, nothing, guard.WithWait(3*time.Second))
	kill()
	ok(t, await(t, done))
}

func TestDeadWaitersCostOneLeaseInAll(t *testing.T) {
	r := newRig(t)
	first := hold(t, r.locker(), "k")
	var kills []func()
	for i := range 20 {
		l, kill := r.mortal(guard.WithTTL(2 * time.Second))
		enqueue(t, l, "k", i+1, nothing, guard.WithMinHold(long)) // which a dead waiter never earns
		kills = append(kills, kill)
	}
	done := enqueue(t, r.locker(), "k", 21, nothing)
	for _, kill := range kills {
		kill()
	}
	ok(t, first.Release(bg))
	ok(t, await(t, done))
}

func TestWaitersKeepTheirOrderAndADroppedOneRejoins(t *testing.T) {
	r := newRig(t)
	const ttl = 600 * time.Millisecond
	first, order := hold(t, r.locker(), "k"), new(journal)
	dropped, link := r.relayed()
	var calls []<-chan error
	for i, l := range []*guard.Locker{r.locker(), dropped, r.locker()} {
		calls = append(calls, enqueue(t, l, "k", i+1, order.adder(strconv.Itoa(i)), guard.WithTTL(ttl)))
	}
	link.Swallow(relay.Requests)
	time.Sleep(2 * ttl)
	link.Heal()
	time.Sleep(8 * ttl)
	ok(t, first.Release(bg))
	for _, done := range calls {
		ok(t, await(t, done))
	}
	equal(t, order.String(), "0 2 1")
}

func TestHoldersOwnLockerQueuesInArrivalOrder(t *testing.T) {
	r := newRig(t)
	a, order := r.locker(), new(journal)
	first := hold(t, a, "k")
	one, two := enqueue(t, a, "k", 1, order.adder("a")), enqueue(t, r.locker(), "k", 2, order.adder("b"))
	ok(t, first.Release(bg))
	ok(t, await(t, one))
	ok(t, await(t, two))
	equal(t, order.String(), "a b")
}

func TestManyWaitersCostRedisNoMoreThanAFew(t *testing.T) {
	r := newRigSerial(t)
	l, link := r.relayed(guard.WithWait(long), guard.WithTTL(long), guard.WithMaxWaiters(3000))
	first, done := hold(t, r.locker(), "k", guard.WithTTL(long)), make(chan error, 3001)
	before, start := link.Stats(), time.Now()
	for range cap(done) {
		go func() { done <- run(bg, l, "k", nothing) }()
	}
	is(t, await(t, done), guard.ErrBusy, "WithMaxWaiters")
	after := link.Stats()
	if trips := after.RoundTrips - before.RoundTrips; trips > 10+10*int(time.Since(start).Seconds()) || after.Connections > 5 {
		t.Errorf("%d round trips on %d connections", trips, after.Connections)
	}
	ok(t, first.Release(bg))
	for range cap(done) - 1 {
		ok(t, await(t, done))
	}
}

func TestBusySaysWhy(t *testing.T) {
	r, log := newRig(t), new(journal)
	l := r.locker(log.logger())
	hold(t, r.locker(), "k")
	ctx, cancel := context.WithTimeout(bg, 500*time.Millisecond)
	defer cancel()
	err := run(ctx, l, "k", nothing, guard.WithWait(guard.Forever))
	is(t, err, guard.ErrBusy, `"k"`)
	is(t, err, context.DeadlineExceeded)
	ok(t, run(bg, l, "free", nothing, guard.WithWait(time.Nanosecond)))
	waiters(t, l, "k", 0)

	ok(t, r.rdb.Set(bg, "foreign", "x", long).Err())
	is(t, try(l, "foreign"), guard.ErrBusy, "foreign value")
	ok(t, r.rdb.Set(bg, "data", "", 0).Err())
	is(t, try(l, "data"), guard.ErrBusy, "no expiry")
	equal(t, strings.Count(log.String(), "can never be taken"), 1)
	is(t, l.Revoke(bg, "data"), guard.ErrBusy, "foreign")
}

func TestPlainLocksAndLatchkeyExcludeEachOther(t *testing.T) {
	r := newRig(t)
	l := r.locker()
	plain := func() bool { return r.rdb.SetNX(bg, "k", "token", long).Val() }
	equal(t, plain(), true)
	done := async(func() error {
		return run(bg, l, "k", func(context.Context) error {
			if plain() {
				t.Error("SET NX entered beside Latchkey")
			}
			return nil
		})
	})
	is(t, run(bg, l, "k", nothing, guard.WithWait(300*time.Millisecond)), guard.ErrBusy)
	equal(t, r.rdb.Get(bg, "k").Val(), "token")
	ok(t, r.rdb.Del(bg, "k").Err())
	ok(t, await(t, done))
	equal(t, plain(), true)
}

func TestClosedClientIsAnError(t *testing.T) {
	r := newRig(t)
	client := r.Client(t)
	l := lockerOn(t, client, guard.WithWait(long))
	lease := hold(t, l, "k")
	done := enqueue(t, l, "k", 1, nothing)
	ok(t, client.Close())
	ok(t, lease.Release(bg))
	is(t, await(t, done), redis.ErrClosed)
	is(t, await(t, async(func() error { return run(bg, l, "other", nothing) })), guard.ErrUnavailable, "closed")
	ok(t, await(t, async(func() error { return l.Shutdown(bg) })))
}
