package guard_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
	"github.com/latchkey/latchkey/internal/relay"
)

func TestGrantCountsOnlyOnceTheReplicasHaveIt(t *testing.T) {
	r := newRig(t)
	redistest.StartReplica(t, r.Server)
	slow := redistest.StartReplica(t, r.Server)
	l := r.locker(guard.WithTTL(long))
	lease := hold(t, l, "held")
	equal(t, slow.Client(t).Exists(bg, "held").Val(), 1)
	slow.Pause()
	is(t, set(lease, "data", "x"), guard.ErrOutcomeUnknown, "1 of 2 replicas")
	is(t, run(bg, l, "k", nothing, guard.WithWait(2*time.Second)), guard.ErrUnavailable, "WithReplicas")
	ok(t, try(r.locker(guard.WithReplicas(1)), "one"))
	slow.Resume()
	ok(t, run(bg, l, "k", nothing))
}

func TestPrimaryThatLostItsReplicaIsNotTrustedAtOnce(t *testing.T) {
	r := newRig(t)
	replica, l := redistest.StartReplica(t, r.Server), r.locker()
	lease := hold(t, l, "held")
	promote(t, r, replica, "0")
	newcomer := async(func() error { return try(r.locker(), "other") })
	is(t, try(l, "k"), guard.ErrUnavailable)
	is(t, await(t, newcomer), guard.ErrUnavailable)
	ok(t, try(r.locker(guard.WithReplicas(0)), "none"))
	ok(t, run(bg, l, "k", nothing))
	ok(t, lease.Release(bg))
}

// The replica has the waiter's ticket, but not the release that granted it.
func TestHolderKeepsAGrantThatTheNewPrimaryMissed(t *testing.T) {
	r := newRig(t)
	feed, replica := relay.Start(t, r.Addr), redistest.Start(t)
	host, port, _ := net.SplitHostPort(feed.Addr)
	ok(t, replica.Client(t).ReplicaOf(bg, host, port).Err())
	replica.AwaitSync(r.Server)
	client, redirect := movableClient(t, r.Addr)
	b := lockerOn(t, client, guard.WithTTL(3*time.Second))

	first := hold(t, r.locker(guard.WithTTL(long)), "k")
	entered, moved := make(chan bool), make(chan bool)
	done := enqueue(t, b, "k", 1, func(ctx context.Context) error {
		entered <- true
		<-moved
		time.Sleep(3500 * time.Millisecond)
		return set(leaseOf(ctx), "data", "x")
	})
	time.Sleep(100 * time.Millisecond) // for the acknowledgement and the subscription
	feed.Swallow(relay.Replies)
	ok(t, first.Release(bg))
	await(t, entered)
	r.Kill()
	ok(t, replica.Client(t).ReplicaOf(bg, "no", "one").Err())
	redirect(replica.Addr)
	close(moved)
	ok(t, await(t, done))
	equal(t, replica.Client(t).Exists(bg, "k").Val(), 0)
}

func TestHoldersAndWaitersRideThroughASentinelFailover(t *testing.T) {
	for name, failover := range map[string]func(*redistest.Sentinel){
		"killed": func(s *redistest.Sentinel) { s.Primary().Kill(); s.Primary() },
		"manual": func(s *redistest.Sentinel) { s.Failover() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := redistest.StartSentinel(t, 1)
			a, b := lockerOn(t, s.Client(t), guard.WithTTL(long)), lockerOn(t, s.Client(t), guard.WithTTL(long))
			exercise(t, s.Client(t), a, b)
			lease := hold(t, a, "held")
			done := enqueue(t, b, "held", 1, func(ctx context.Context) error {
				equal(t, leaseOf(ctx).Fence() > lease.Fence(), true)
				return nil
			})
			failover(s)
			warm(t, a)
			ok(t, set(lease, "data", "x"))
			is(t, try(lockerOn(t, s.Client(t)), "held"), guard.ErrBusy)
			ok(t, lease.Release(bg))
			ok(t, await(t, done))
		})
	}
}

func TestHolderOutlastsAReplicaThatHangs(t *testing.T) {
	r := newRig(t)
	replica, l := redistest.StartReplica(t, r.Server), r.locker(guard.WithTTL(12*time.Second))
	lease := hold(t, l, "k")
	time.Sleep(3700 * time.Millisecond) // just before the first renewal
	replica.Pause()
	time.Sleep(8 * time.Second)
	ok(t, lease.Release(bg))
}

func TestOneGraceServesEveryNewLocker(t *testing.T) {
	r := newRig(t)
	redistest.StartReplica(t, r.Server).Kill()
	ok(t, r.locker().Ping(bg))
	ok(t, try(r.locker(), "cron"))
}

func TestFailoverClusterClientLeavesTheOldPrimary(t *testing.T) {
	t.Parallel()
	s := redistest.StartSentinel(t, 1)
	client := redis.NewFailoverClusterClient(s.Options())
	t.Cleanup(func() { _ = client.Close() })
	a := lockerOn(t, client)
	ok(t, run(bg, a, "k", nothing))
	promoted := s.Failover()
	hold(t, lockerOn(t, s.Client(t)), "k")
	eventually(t, "the client to hear", func() bool {
		primary, err := client.MasterForKey(bg, "k")
		return err == nil && primary.Options().Addr == promoted.Addr
	})
	is(t, try(a, "k"), guard.ErrBusy)
}

func TestNewLockerDistrustsAPrimaryThatHasJustLostOneOfTwoReplicas(t *testing.T) {
	r := newRig(t)
	redistest.StartReplica(t, r.Server)
	promote(t, r, redistest.StartReplica(t, r.Server), "1")
	is(t, try(r.locker(), "k"), guard.ErrUnavailable, "1 of 2 replicas")
}

// promote makes replica a primary, and waits until r has only so many left.
func promote(t *testing.T, r *rig, replica *redistest.Server, left string) {
	ok(t, replica.Client(t).ReplicaOf(bg, "no", "one").Err())
	eventually(t, "the replica to leave", func() bool { return r.rdb.InfoMap(bg, "replication").Item("Replication", "connected_slaves") == left })
}

func TestAnotherReplicaCannotStandInForOneThatWasPromoted(t *testing.T) {
	r := newRig(t)
	replica, l := redistest.StartReplica(t, r.Server), r.locker()
	warm(t, l)
	promote(t, r, replica, "0")
	is(t, run(bg, l, "k", nothing, guard.WithWait(time.Second)), guard.ErrUnavailable)
	redistest.StartReplica(t, r.Server)
	is(t, run(bg, l, "k", nothing, guard.WithWait(time.Second)), guard.ErrUnavailable)
}
