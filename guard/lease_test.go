package guard_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/relay"
)

func TestSlowHolderIsRenewed(t *testing.T) {
	r := newRig(t)
	lease := hold(t, r.locker(), "k", guard.WithTTL(time.Second))
	time.Sleep(2500 * time.Millisecond) // alone, and then with a waiter
	is(t, run(bg, r.locker(), "k", nothing, guard.WithWait(2500*time.Millisecond)), guard.ErrBusy)
	ok(t, lease.Release(bg))
}

func TestShortOutageLosesNothing(t *testing.T) {
	for name, fault := range map[string]func(*relay.Relay){
		"swallowed": func(l *relay.Relay) { l.Swallow(relay.Both) },
		"stalled":   func(l *relay.Relay) { l.Stall(relay.Both) },
		"refused":   func(l *relay.Relay) { l.Refuse(); l.Cut() },
	} {
		t.Run(name, func(t *testing.T) {
			a, link := newRig(t).relayed(guard.WithTTL(3 * time.Second))
			lease := hold(t, a, "k")
			time.Sleep(800 * time.Millisecond) // the first renewal falls in the outage
			fault(link)
			time.Sleep(time.Second)
			link.Heal()
			time.Sleep(2 * time.Second)
			ok(t, lease.Context().Err())
			ok(t, lease.Release(bg))
		})
	}
}

func TestLossIsToldBeforeAnotherEnters(t *testing.T) {
	r := newRig(t)
	a, link := r.relayed(guard.WithTTL(time.Second))
	value, err := guard.Do(bg, "k", func(ctx context.Context) (int, error) {
		child, cancel := context.WithCancel(ctx)
		defer cancel()
		link.Swallow(relay.Both)
		hold(t, r.locker(), "k")
		equal(t, context.Cause(ctx), guard.ErrLost)
		equal(t, context.Cause(leaseOf(ctx).Context()), guard.ErrLost)
		await(t, child.Done())
		return 7, ctx.Err()
	}, guard.WithLocker(a))
	equal(t, value, 7)
	equal(t, is(t, err, guard.ErrLost, "not renewed").Ran, true)
	is(t, err, context.Canceled)
}

func TestSilentRedisDoesNotHoldUpAnAcquire(t *testing.T) {
	a, link := newRig(t).relayed()
	link.Swallow(relay.Both)
	ctx, cancel := context.WithTimeout(bg, 100*time.Millisecond)
	defer cancel()
	// Each returns well inside the client's read timeout.
	is(t, await(t, async(func() error { return run(ctx, a, "k", nothing) })), context.DeadlineExceeded)
	is(t, await(t, async(func() error { return try(a, "k") })), guard.ErrUnavailable)
	is(t, await(t, async(func() error { return run(bg, a, "k", nothing, guard.WithWait(time.Second)) })), guard.ErrUnavailable)
	is(t, a.Ping(ctx), context.DeadlineExceeded)
}

func TestRedisThatFailsDuringAWaitIsNotBusy(t *testing.T) {
	r := newRig(t)
	b, link := r.relayed()
	hold(t, r.locker(), "k")
	done := enqueue(t, b, "k", 1, nothing, guard.WithWait(3*time.Second))
	link.Swallow(relay.Both)
	is(t, await(t, done), guard.ErrUnavailable)
}

func TestReleaseNeverDeletesAnothersLock(t *testing.T) {
	for _, queued := range []bool{false, true} {
		t.Run(strconv.FormatBool(queued), func(t *testing.T) {
			r := newRig(t)
			var next *guard.Lease
			err := run(bg, r.locker(), "k", func(context.Context) error {
				if queued {
					is(t, try(r.locker(), "k"), guard.ErrBusy) // the value takes its long form
				}
				ok(t, r.rdb.Del(bg, "k").Err())
				next = hold(t, r.locker(), "k")
				return nil
			})
			equal(t, is(t, err, guard.ErrLost).Ran, true)
			ok(t, set(next, "data", "mine"))
			ok(t, next.Release(bg))
		})
	}
}

func TestDeletedKeyIsNoticedAtTheNextRenewal(t *testing.T) {
	r := newRig(t)
	lease := hold(t, r.locker(), "k", guard.WithTTL(2*time.Second))
	ok(t, r.rdb.Set(bg, "k", "another's", 0).Err())
	await(t, lease.Context().Done())
	is(t, lease.Release(bg), guard.ErrLost, "no longer has it")
	equal(t, r.rdb.Get(bg, "k").Val(), "another's")
	equal(t, r.rdb.PTTL(bg, "k").Val(), -1)
}

func TestLeaseIsLiveAfterALongWait(t *testing.T) {
	r := newRig(t)
	first := hold(t, r.locker(), "k")
	done := enqueue(t, r.locker(), "k", 1, func(ctx context.Context) error {
		time.Sleep(600 * time.Millisecond)
		return set(leaseOf(ctx), "data", "written")
	}, guard.WithTTL(500*time.Millisecond))
	time.Sleep(3 * time.Second)
	ok(t, first.Release(bg))
	ok(t, await(t, done))
}

func TestReleaseThatCannotReachRedisIsNoError(t *testing.T) {
	r := newRig(t)
	a, link := r.relayed(guard.WithTTL(long))
	ok(t, run(bg, a, "k", func(context.Context) error { link.Refuse(); link.Cut(); return nil }))
	equal(t, r.rdb.Exists(bg, "k").Val(), 1)
	link.Heal()
	r.noLocksLeft()

	// The first release is applied, so the second finds nothing.
	ok(t, run(bg, a, "k", func(context.Context) error {
		link.CutAt(relay.Replies)
		time.AfterFunc(50*time.Millisecond, link.Heal)
		return nil
	}))
}

func TestNoClientTimeReachesRedis(t *testing.T) {
	r := newRig(t)
	client, args := r.Client(t), new(journal)
	client.AddHook(hook(func(cmd redis.Cmder, next func() error) error {
		for _, arg := range cmd.Args()[1:] {
			if cmd.Name() == "evalsha" {
				args.add(strings.ReplaceAll(textOf(arg), "\n", " "))
			}
		}
		return next()
	}))
	a := lockerOn(t, client, guard.WithTTL(time.Second))
	// With the counter a year ahead, a fence cannot be taken for the time.
	ok(t, r.rdb.Set(bg, "latchkey:fence", time.Now().AddDate(1, 0, 0).UnixMicro(), 0).Err())
	first := hold(t, a, "k", guard.WithMinHold(time.Second))
	done := enqueue(t, a, "k", 1, nothing)
	time.Sleep(500 * time.Millisecond)
	ok(t, first.Release(bg))
	ok(t, await(t, done))

	words := strings.Fields(args.String())
	for _, word := range words {
		n, _ := strconv.ParseFloat(word, 64)
		for unit := 1.0; unit <= 1e9; unit *= 1000 {
			if time.Since(time.Unix(int64(min(n/unit, 1e12)), 0)).Abs() < 24*time.Hour {
				t.Errorf("%s looks like the time", word)
			}
		}
	}
	equal(t, len(words) > 50, true)
}

func TestFencesRiseWhateverTheServerForgets(t *testing.T) {
	r := newRig(t)
	l := r.locker()
	last := int64(0)
	next := func(what string) {
		lease := hold(t, l, "k")
		if lease.Fence() <= last {
			t.Fatalf("after %s: fence %d after %d", what, lease.Fence(), last)
		}
		last = lease.Fence()
		ok(t, lease.Release(bg))
	}
	contend(t, r.rdb, "k", []*guard.Locker{l, r.locker()}, 100, 10)
	next("a busy spell")
	ok(t, r.rdb.FlushAll(bg).Err())
	next("FLUSHALL") // so reserved fences had not run ahead of the clock
	last += time.Hour.Microseconds()
	ok(t, r.rdb.Set(bg, "latchkey:fence", last, 0).Err())
	next("the clock stepped back")
	next("that, again")
	for i := range 100 {
		ok(t, try(l, strconv.Itoa(i)))
	}
	equal(t, r.rdb.DBSize(bg).Val(), 1)
}

func TestMaxHoldEndsTheLeaseButNotExclusion(t *testing.T) {
	r := newRig(t)
	b := r.locker()
	is(t, run(bg, r.locker(), "k", func(ctx context.Context) error {
		await(t, ctx.Done())
		is(t, set(leaseOf(ctx), "data", "late"), guard.ErrLost)
		is(t, try(b, "k"), guard.ErrBusy)
		hold(t, b, "k") // it is no longer renewed
		return nil
	}, guard.WithTTL(2*time.Second), guard.WithMaxHold(100*time.Millisecond)), guard.ErrLost, "maximum hold")
}

func TestMinHoldKeepsTheKeyLocked(t *testing.T) {
	r := newRig(t)
	a, b := r.locker(), r.locker()
	for _, key := range []string{"free", "queued", "reentered"} {
		start, job := time.Now(), func(ctx context.Context) error { return run(ctx, a, key, nothing, guard.WithMinHold(time.Second)) }
		switch key {
		case "free":
			ok(t, job(bg))
		case "queued":
			first := hold(t, b, key)
			done := async(func() error { return job(bg) })
			waiters(t, b, key, 1)
			ok(t, first.Release(bg))
			ok(t, await(t, done))
		default:
			ok(t, run(bg, a, key, job))
		}
		state, err := b.Inspect(bg, key)
		ok(t, err)
		equal(t, state.Holders[0].Released, true)
		ok(t, run(bg, a, key, nothing))
		if held := time.Since(start); held < 995*time.Millisecond {
			t.Errorf("%s: free after %v", key, held)
		}
	}
	r.noLocksLeft()
}

func TestRevokeTellsTheHolderAndKeepsExclusion(t *testing.T) {
	r := newRig(t)
	admin := r.locker()
	lease := hold(t, r.locker(guard.WithTTL(long)), "k")
	done := enqueue(t, r.locker(), "k", 1, nothing)
	ok(t, admin.Revoke(bg, "k"))
	is(t, set(lease, "data", "late"), guard.ErrLost)
	await(t, lease.Context().Done())
	state, err := admin.Inspect(bg, "k")
	ok(t, err)
	equal(t, state.Holders[0].Revoked, true)
	equal(t, len(state.Waiters), 1)
	is(t, lease.Release(bg), guard.ErrLost)
	ok(t, await(t, done))

	lease = hold(t, r.locker(guard.WithTTL(long)), "k")
	ok(t, admin.Revoke(bg, "k"))
	await(t, lease.Context().Done())
	is(t, lease.Release(bg), guard.ErrLost, "revoked")

	ok(t, try(admin, "k", guard.WithMinHold(long)))
	ok(t, admin.Revoke(bg, "k"))
	ok(t, admin.Revoke(bg, "k"))
	r.rdb.Del(bg, "data")
	r.noLocksLeft()
}

func TestAcquiresThatFailAfterTheirWriteLeaveNothing(t *testing.T) {
	r := newRig(t)
	client, failures := r.Client(t), make(chan bool, 7)
	client.AddHook(hook(func(cmd redis.Cmder, next func() error) error {
		err := next()
		if strings.Contains(cmd.String(), "latchkey:fence") && err == nil {
			select {
			case failures <- true:
				return errors.New("injected")
			default:
			}
		}
		return err
	}))
	ok(t, run(bg, lockerOn(t, client, guard.WithTTL(long)), "k", nothing, guard.WithWait(patience)))
	equal(t, len(failures), 7)
	ok(t, try(r.locker(), "k"))
}

func TestKeyExpiresWithItsMinimumHold(t *testing.T) {
	r := newRig(t)
	l := r.locker(guard.WithTTL(long))
	ok(t, try(l, "k", guard.WithMinHold(time.Second)))
	is(t, run(bg, l, "k", nothing, guard.WithWait(100*time.Millisecond)), guard.ErrBusy)
	r.noLocksLeft()
}
