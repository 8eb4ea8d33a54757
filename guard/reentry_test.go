package guard_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/relay"
)

func TestReentryNeedsNoRedisAndKeepsTheLease(t *testing.T) {
	r := newRig(t)
	l, link := r.relayed(guard.WithTTL(long))
	ok(t, runAll(bg, l, []string{"k", "other"}, func(outer context.Context) error {
		link.Stall(relay.Both)
		defer link.Heal()
		return run(outer, l, "k", func(ctx context.Context) error {
			time.Sleep(200 * time.Millisecond)
			equal(t, leaseOf(ctx).Fence(), leaseOf(outer).Fence())
			equal(t, r.rdb.PTTL(bg, "k").Val() > long/2, true)
			return run(ctx, l, "other", nothing, guard.Shared())
		}, guard.WithTTL(100*time.Millisecond))
	}))
	lease := hold(t, l, "k")
	is(t, run(lease.Context(), r.locker(), "k", nothing, guard.WithWait(0)), guard.ErrBusy)
}

func TestGoroutinesThatReenterExcludeEachOther(t *testing.T) {
	l := newRig(t).locker()
	for _, kind := range []guard.Option{nil, guard.WithLimit(3)} {
		parent := hold(t, l, "k", kind)
		var inside atomic.Int32
		done := make(chan error, 10)
		for range cap(done) {
			go func() {
				done <- run(parent.Context(), l, "k", func(context.Context) error {
					if inside.Add(1) > 1 {
						t.Error("two inside")
					}
					time.Sleep(time.Millisecond)
					inside.Add(-1)
					return nil
				}, kind)
			}()
		}
		for range cap(done) {
			ok(t, await(t, done))
		}
		ok(t, parent.Release(bg))
	}

	parent, read := hold(t, l, "k"), together(2)
	other := async(func() error { return run(parent.Context(), l, "k", read, guard.Shared()) })
	ok(t, run(parent.Context(), l, "k", func(ctx context.Context) error {
		is(t, run(parent.Context(), l, "k", nothing, guard.WithWait(0)), guard.ErrBusy)
		is(t, run(ctx, l, "k", nothing), guard.ErrUpgrade)
		return read(ctx)
	}, guard.Shared()))
	ok(t, await(t, other))
}

func TestAHoldCannotBeUpgraded(t *testing.T) {
	l := newRig(t).locker()
	is(t, run(hold(t, l, "read", guard.Shared()).Context(), l, "read", nothing), guard.ErrUpgrade)
	one := hold(t, l, "semaphore", guard.WithLimit(2)).Context()
	is(t, run(one, l, "semaphore", nothing), guard.ErrUpgrade)
	is(t, run(one, l, "semaphore", nothing, guard.WithLimit(3)), guard.ErrInvalidOption)
}

func TestLockPassesToBackgroundWork(t *testing.T) {
	r := newRig(t)
	l := r.locker(guard.WithTTL(500 * time.Millisecond))
	var (
		work  *guard.Lease
		ended context.Context
	)
	ok(t, run(bg, l, "k", func(ctx context.Context) (err error) {
		ended = context.WithoutCancel(ctx)
		work, err = l.Acquire(ctx, "k")
		return err
	}))
	is(t, run(ended, l, "k", nothing, guard.WithWait(time.Second)), guard.ErrBusy) // it acquires afresh
	ok(t, work.Context().Err())
	ok(t, set(work, "data", "x"))
	ok(t, work.Release(bg))
	equal(t, r.rdb.Exists(bg, "k").Val(), 0)
	ok(t, run(ended, l, "k", func(ctx context.Context) error {
		equal(t, leaseOf(ctx).Fence() > work.Fence(), true)
		return nil
	}))
}

func TestLossReachesEverythingThatReentered(t *testing.T) {
	l := newRig(t).locker()
	parent := hold(t, l, "k")
	child, err := l.Acquire(parent.Context(), "k")
	ok(t, err)
	sibling := async(func() error { return run(context.WithoutCancel(parent.Context()), l, "k", nothing) })
	ok(t, l.Revoke(bg, "k"))
	equal(t, context.Cause(child.Context()), guard.ErrLost)
	is(t, await(t, sibling), guard.ErrLost)
	is(t, child.Release(bg), guard.ErrLost)
	is(t, parent.Release(bg), guard.ErrLost)
	equal(t, is(t, run(context.WithoutCancel(parent.Context()), l, "k", nothing), guard.ErrLost).Ran, false)
}

func TestInnerCallsLossLeavesTheOuterLease(t *testing.T) {
	r := newRig(t)
	l := r.locker()
	outer := hold(t, l, "a")
	is(t, runAll(outer.Context(), l, []string{"a", "b"}, func(ctx context.Context) error {
		ok(t, r.rdb.Del(bg, "b").Err())
		return set(leaseOf(ctx), "data", "x")
	}), guard.ErrLost)
	ok(t, outer.Release(bg))
}

func TestMaxHoldBoundsBackgroundWork(t *testing.T) {
	r := newRig(t)
	l := r.locker(guard.WithTTL(time.Second))
	var work *guard.Lease
	ok(t, run(bg, l, "k", func(ctx context.Context) (err error) {
		work, err = l.Acquire(ctx, "k", guard.WithMaxHold(200*time.Millisecond))
		return err
	}))
	hold(t, r.locker(), "k")
	is(t, work.Release(bg), guard.ErrLost, "maximum hold")
}

func TestNoSiblingEntersBehindAnUnsettledCommit(t *testing.T) {
	l, link := newRig(t).relayed()
	parent := hold(t, l, "k")
	link.CutAt(relay.Requests, relay.Containing("unsettled"))
	is(t, run(parent.Context(), l, "k", func(ctx context.Context) error { return set(leaseOf(ctx), "data", "unsettled") }), guard.ErrOutcomeUnknown)
	equal(t, is(t, run(parent.Context(), l, "k", nothing), guard.ErrOutcomeUnknown).Ran, false)
}
