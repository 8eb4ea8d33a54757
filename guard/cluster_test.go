package guard_test

import (
	"context"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
	"github.com/latchkey/latchkey/internal/relay"
)

// keyOnEachShard returns a key for each of three primaries.
func keyOnEachShard(c *redistest.Cluster) map[*redistest.Server]string {
	keys := map[*redistest.Server]string{}
	for i := 0; len(keys) < 3; i++ {
		keys[c.Owner("key"+strconv.Itoa(i))] = "key" + strconv.Itoa(i)
	}
	return keys
}

func TestCluster(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 3, 0)
	a, keys := lockerOn(t, c.Client(t)), keyOnEachShard(c)

	links, options := map[string]*relay.Relay{}, c.Options()
	for _, node := range c.Nodes {
		links[node.Addr] = relay.Start(t, node.Addr)
	}
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, links[addr].Addr)
	}
	relayed := redis.NewClusterClient(options)
	t.Cleanup(func() { _ = relayed.Close() })
	b := lockerOn(t, relayed)

	t.Run("every feature", func(t *testing.T) { exercise(t, c.Client(t), a, b) })
	t.Run("any key name", func(t *testing.T) {
		for _, prefix := range []string{"", "{app}", "a{", "{}"} {
			l := lockerOn(t, c.Client(t), guard.WithPrefix(prefix))
			ok(t, runAll(bg, l, []string{"a", "{", "}", "{}", "{}{x}", "x}y", "{a}{b}", "{{a}}", "\xff\x00"}, nothing))
		}
	})
	t.Run("batches across slots", func(t *testing.T) {
		many, last := numbered("k", 300), map[string]int64{}
		ok(t, c.Client(t).Set(bg, "k7", "foreign", long).Err())
		is(t, runAll(bg, a, many, nothing, guard.WithWait(0)), guard.ErrBusy, "k7", "foreign")
		ok(t, c.Client(t).Del(bg, "k7").Err())
		for _, node := range c.Nodes { // as after a failover to a clock that is behind
			for _, counter := range node.Client(t).Keys(bg, "latchkey:fence:*1").Val() {
				ok(t, node.Client(t).IncrBy(bg, counter, time.Hour.Microseconds()).Err())
			}
		}
		for _, key := range many {
			ok(t, run(bg, b, key, func(ctx context.Context) error { last[key] = leaseOf(ctx).Fence(); return nil }))
		}
		ok(t, runAll(bg, a, many, func(ctx context.Context) error {
			time.Sleep(1500 * time.Millisecond)
			for _, key := range many {
				is(t, try(b, key), guard.ErrBusy)
				ok(t, run(ctx, a, key, func(ctx context.Context) error { equal(t, leaseOf(ctx).Fence() > last[key], true); return nil }))
			}
			return nil
		}, guard.WithTTL(1200*time.Millisecond)))
		ok(t, runAll(bg, b, many, nothing, guard.WithWait(0)))
	})
	t.Run("pushes on every shard", func(t *testing.T) {
		for node, key := range keys {
			pushes(t, a, b, key, links[node.Addr])
		}
	})
	t.Run("a slow node holds up only its own keys", func(t *testing.T) {
		link := links[c.Nodes[0].Addr]
		link.Stall(relay.Both)
		slow := async(func() error { return run(bg, b, keys[c.Nodes[0]], nothing, guard.WithWait(long)) })
		for range 50 {
			ok(t, try(b, keys[c.Nodes[1]]))
		}
		link.Heal()
		ok(t, await(t, slow))
	})
	t.Run("Commit says how to tag keys", func(t *testing.T) {
		is(t, set(hold(t, a, "product::42"), "stock:42", "x"), guard.ErrInvalidKey, "hash tag")
	})
	t.Run("a plain client is refused", func(t *testing.T) {
		is(t, run(bg, lockerOn(t, c.Nodes[0].Client(t)), "k", nothing), guard.ErrUnavailable, "NewClusterClient")
	})
	t.Run("a closed client is an error", func(t *testing.T) {
		ok(t, relayed.Close())
		is(t, await(t, async(func() error { return run(bg, b, "k", nothing, guard.WithWait(long)) })), redis.ErrClosed)
	})
}

func TestLocksOutlastASlotMigration(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 3, 1)
	const ttl = 2 * time.Second
	a, b := lockerOn(t, c.Client(t), guard.WithTTL(ttl)), lockerOn(t, c.Client(t), guard.WithTTL(ttl))
	stays, moves, contended := hold(t, a, "{s}stays"), hold(t, a, "{s}moves"), hold(t, a, "{s}contended")
	ok(t, set(moves, "{s}data", "before"))
	done := enqueue(t, b, "{s}contended", 1, nothing)

	batch := numbered("{s}", 20)
	inside, leave := make(chan bool), make(chan bool)
	batched := async(func() error {
		return runAll(bg, a, batch, func(context.Context) error { inside <- true; <-leave; return nil })
	})
	await(t, inside)

	m := c.BeginMigration("{s}", nil)
	m.MoveKeys(batch[:10]...)
	m.MoveKeys("{s}moves", "{s}contended", "{s}data")
	time.Sleep(ttl * 3 / 2)
	ok(t, set(moves, "{s}data", "during"))
	is(t, runAll(bg, b, batch, nothing, guard.WithWait(0)), guard.ErrUnavailable, "migrated")
	close(leave)
	ok(t, await(t, batched))
	ok(t, stays.Release(bg))
	ok(t, contended.Release(bg))
	ok(t, await(t, done))
	fresh := async(func() error { return run(bg, b, "{s}stays", nothing) })
	m.Finish()
	ok(t, await(t, fresh))
	is(t, try(b, "{s}moves"), guard.ErrBusy)
	ok(t, set(moves, "{s}data", "after"))

	ok(t, moves.Release(bg))
	c.Failover("{s}") // after which Redis 6.2 acknowledges nothing for 10 s
	equal(t, hold(t, b, "{s}moves", guard.WithWait(long)).Fence() > moves.Fence(), true)
}
