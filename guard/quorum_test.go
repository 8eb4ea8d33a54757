package guard_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/relay"
)

func threeRigs(t *testing.T) []*rig { return []*rig{newRig(t), newRigSerial(t), newRigSerial(t)} }

func quorumAt(t *testing.T, addrs []string, opts ...guard.LockerOption) *guard.Locker {
	var clients []redis.UniversalClient
	for _, addr := range addrs {
		clients = append(clients, clientOf(t, &redis.Options{Addr: addr}))
	}
	l, err := guard.NewQuorum(clients, opts...)
	ok(t, err)
	shutdownLater(t, l)
	return l
}

func quorumOf(t *testing.T, rigs []*rig, opts ...guard.LockerOption) *guard.Locker {
	return quorumAt(t, []string{rigs[0].Addr, rigs[1].Addr, rigs[2].Addr}, opts...)
}

func TestQuorumExcludesWithAMinorityDown(t *testing.T) {
	rigs := threeRigs(t)
	a, b := quorumOf(t, rigs), quorumOf(t, rigs)
	contend(t, rigs[0].rdb, "k", []*guard.Locker{a, b, quorumOf(t, rigs)}, 10, 10)
	for _, r := range rigs {
		r.noLocksLeft()
	}
	rigs[2].Kill()
	ok(t, a.Ping(bg))
	contend(t, rigs[0].rdb, "k", []*guard.Locker{a, b}, 5, 5)

	reader := hold(t, a, "k", guard.Shared())
	ok(t, try(b, "k", guard.Shared()))
	is(t, try(b, "k"), guard.ErrBusy)
	state, err := b.Inspect(bg, "k")
	ok(t, err)
	equal(t, len(state.Holders), 1)
	equal(t, state.Holders[0].Fence, reader.Fence())
	ok(t, b.Revoke(bg, "k"))
	await(t, reader.Context().Done())

	is(t, set(hold(t, a, "x"), "data", "x"), errors.ErrUnsupported)
	is(t, try(a, "y", guard.WithLimit(2)), errors.ErrUnsupported)
	rigs[1].Kill()
	is(t, try(a, "y"), guard.ErrUnavailable)
	is(t, a.Ping(bg), guard.ErrUnavailable)
}

func TestQuorumFencesRiseWhenItsServersDisagree(t *testing.T) {
	rigs := threeRigs(t)
	ahead := time.Now().Add(time.Hour).UnixMicro()
	ok(t, rigs[0].rdb.Set(bg, "latchkey:fence", ahead, 0).Err())
	link := relay.Start(t, rigs[2].Addr)
	link.Refuse()
	first := hold(t, quorumAt(t, []string{rigs[0].Addr, rigs[1].Addr, link.Addr}), "k")
	ok(t, first.Release(bg))
	rigs[0].Kill()
	equal(t, first.Fence() > ahead && hold(t, quorumOf(t, rigs), "k").Fence() > first.Fence(), true)
}

func TestQuorumLockSurvivesARollingRestart(t *testing.T) {
	rigs := threeRigs(t)
	lease := hold(t, quorumOf(t, rigs, guard.WithTTL(3*time.Second)), "k")
	everywhere := func() bool {
		return rigs[0].rdb.Exists(bg, "k").Val()+rigs[1].rdb.Exists(bg, "k").Val()+rigs[2].rdb.Exists(bg, "k").Val() == 3
	}
	for _, r := range rigs {
		eventually(t, "the lock on every server", everywhere)
		time.Sleep(200 * time.Millisecond) // for the round that confirms a restored lock
		r.Restart()
	}
	eventually(t, "the lock on every server", everywhere)
	is(t, try(quorumOf(t, rigs), "k"), guard.ErrBusy)
	ok(t, lease.Context().Err())

	rigs[0].Kill()
	rigs[1].Restart()
	rigs[0].Restart()
	await(t, lease.Context().Done())
	equal(t, context.Cause(lease.Context()), guard.ErrLost)
}

func TestQuorumDoesNotWaitForASlowServer(t *testing.T) {
	rigs := threeRigs(t)
	link := relay.Start(t, rigs[2].Addr)
	l := quorumAt(t, []string{rigs[0].Addr, rigs[1].Addr, link.Addr}, guard.WithTTL(long))
	ok(t, l.Ping(bg))
	counter := rigs[2].rdb.Get(bg, "latchkey:fence").Val()
	link.Stall(relay.Requests)
	for range 20 {
		ok(t, try(l, "k"))
	}
	link.Heal()
	eventually(t, "the late grant", func() bool { return rigs[2].rdb.Get(bg, "latchkey:fence").Val() != counter })
	rigs[2].noLocksLeft()
}

func TestQuorumRefusesABadSet(t *testing.T) {
	rigs := threeRigs(t)
	a, b, c := rigs[0].rdb, rigs[1].rdb, rigs[2].rdb
	for _, clients := range [][]redis.UniversalClient{nil, {a}, {a, b}, {a, b, c, a}, {a, b, rigs[0].Client(t)}, {a, b, nil}} {
		_, err := guard.NewQuorum(clients)
		is(t, err, guard.ErrInvalidOption)
	}
	l := quorumAt(t, []string{rigs[0].Addr, rigs[1].Addr, strings.Replace(rigs[0].Addr, "127.0.0.1", "localhost", 1)})
	is(t, l.Ping(bg), guard.ErrUnavailable, "same server")
	is(t, run(bg, l, "k", nothing, guard.Shared()), guard.ErrUnavailable, "same server")
}

// The slow Locker's first grant expires, another holds in between, and then its
// other grants arrive: first from the server that knows nothing of that holder.
func TestQuorumFenceAllowsForAHolderBetweenItsGrants(t *testing.T) {
	rigs := threeRigs(t)
	knows, ignorant, down := relay.Start(t, rigs[1].Addr), relay.Start(t, rigs[2].Addr), relay.Start(t, rigs[2].Addr)
	down.Refuse()
	slow, quick := quorumAt(t, []string{rigs[0].Addr, knows.Addr, ignorant.Addr}), quorumAt(t, []string{rigs[0].Addr, rigs[1].Addr, down.Addr})
	ok(t, slow.Ping(bg))
	warm(t, quick)
	ok(t, rigs[1].rdb.Set(bg, "latchkey:fence", time.Now().Add(time.Hour).UnixMicro(), 0).Err())
	knows.Stall(relay.Requests)
	ignorant.Stall(relay.Requests)
	fences := make(chan int64, 2)
	note := func(ctx context.Context) error { fences <- leaseOf(ctx).Fence(); return nil }
	done := async(func() error { return run(bg, slow, "k", note, guard.WithTTL(100*time.Millisecond)) })
	time.Sleep(130 * time.Millisecond)
	ok(t, run(bg, quick, "k", note))
	ignorant.Heal()
	time.Sleep(5 * time.Millisecond)
	knows.Heal()
	_ = await(t, done) // so short a lease may be lost
	first := await(t, fences)
	equal(t, first < await(t, fences), true)
}
