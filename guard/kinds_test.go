package guard_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/latchkey/latchkey/guard"
)

// together returns a function that returns once n callers are inside it.
func together(n int) func(context.Context) error {
	var inside sync.WaitGroup
	inside.Add(n)
	return func(context.Context) error { inside.Done(); inside.Wait(); return nil }
}

func TestQueuedReadersEnterTogether(t *testing.T) {
	r := newRig(t)
	writer, read := hold(t, r.locker(), "k"), together(10)
	var calls []<-chan error
	for i := range 5 {
		l := r.locker()
		calls = append(calls, enqueue(t, l, "k", i+1, read, guard.Shared()), enqueue(t, l, "k", i+1, read, guard.Shared()))
	}
	ok(t, writer.Release(bg))
	for _, done := range calls {
		ok(t, await(t, done))
	}
	r.noLocksLeft()
}

func TestWriterIsNotStarvedByReaders(t *testing.T) {
	r := newRig(t)
	readers, order := r.locker(), new(journal)
	first := hold(t, readers, "k", guard.Shared())
	ok(t, try(r.locker(), "k", guard.Shared()))
	write := enqueue(t, r.locker(), "k", 1, order.adder("write"))
	is(t, try(readers, "k", guard.Shared()), guard.ErrBusy)
	read := enqueue(t, readers, "k", 2, order.adder("read"), guard.Shared())
	ok(t, first.Release(bg))
	ok(t, await(t, write))
	ok(t, await(t, read))
	equal(t, order.String(), "write read")
}

func TestEachHolderHasItsOwnExpiry(t *testing.T) {
	for name, kind := range map[string]guard.Option{"shared": guard.Shared(), "semaphore": guard.WithLimit(2)} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a, kill := r.mortal(guard.WithTTL(time.Second))
			hold(t, a, "k", kind)
			b := hold(t, r.locker(guard.WithTTL(time.Second)), "k", kind)
			kill()
			time.Sleep(1500 * time.Millisecond)
			ok(t, try(r.locker(), "k", kind))
			is(t, try(r.locker(), "k"), guard.ErrBusy)
			ok(t, b.Release(bg))
			ok(t, try(r.locker(), "k"))
		})
	}
}

func TestSemaphoreAdmitsItsLimit(t *testing.T) {
	r := newRig(t)
	a, b, three := r.locker(), r.locker(), guard.WithLimit(3)
	first := hold(t, a, "k", three)
	hold(t, a, "k", three)
	hold(t, b, "k", three)
	is(t, try(a, "k", three), guard.ErrBusy)
	is(t, try(b, "k", guard.Shared()), guard.ErrBusy)
	is(t, run(bg, b, "k", nothing, guard.WithLimit(4)), guard.ErrInvalidOption, "WithLimit(4)", "use 3")
	done := enqueue(t, b, "k", 1, func(ctx context.Context) error { return set(leaseOf(ctx), "data", "x") }, three)
	ok(t, first.Release(bg))
	ok(t, await(t, done))
}

func TestThousandsHoldOneKey(t *testing.T) {
	r := newRigSerial(t)
	lockers := []*guard.Locker{r.locker(guard.WithTTL(long)), r.locker(guard.WithTTL(long))}
	for n, kind := range map[int]guard.Option{1000: guard.WithLimit(1000), 5000: guard.Shared()} {
		inside, done := together(n), make(chan error, n)
		for i := range n {
			go func() { done <- run(bg, lockers[i%2], "k", inside, kind) }()
		}
		for range n {
			ok(t, await(t, done))
		}
		r.noLocksLeft()
	}
}

func TestInspectShowsWhoHoldsAndWhoWaits(t *testing.T) {
	r := newRig(t)
	l := r.locker()
	inspect := func(key string) guard.State {
		state, err := l.Inspect(bg, key)
		ok(t, err)
		return state
	}
	equal(t, len(inspect("k").Holders), 0)
	lease, stored := hold(t, l, "k"), r.rdb.Get(bg, "k").Val()
	host, _ := os.Hostname()
	check := func() {
		p := inspect("k").Holders[0]
		if p.Host != host || p.PID != os.Getpid() || p.Fence != lease.Fence() || p.Limit != 1 || p.Shared || p.Foreign ||
			time.Since(p.Since).Abs() > long || p.LeaseLeft <= 0 || p.LeaseLeft > 10001*time.Millisecond {
			t.Errorf("%+v", p)
		}
	}
	check()
	equal(t, r.rdb.Get(bg, "k").Val(), stored)
	enqueue(t, r.locker(), "k", 1, nothing, guard.Shared())
	enqueue(t, r.locker(), "k", 2, nothing)
	check()
	state := inspect("k")
	equal(t, state.Waiters[0].Shared && !state.Waiters[1].Shared, true)
	equal(t, strings.Contains(fmt.Sprintf("%#v", state), lease.Token()), false)

	ok(t, r.rdb.Set(bg, "plain", "secret", 0).Err())
	equal(t, inspect("plain").Holders[0], guard.Party{Foreign: true, LeaseLeft: -time.Millisecond, Limit: 1, Callers: 1})
	ok(t, r.rdb.LPush(bg, "list", 1).Err())
	_, err := l.Inspect(bg, "list")
	is(t, err, guard.ErrInvalidKey)
}
