package guard_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/relay"
)

// transactions each queue commands on keys that start with p.
var transactions = map[string]func(q redis.Pipeliner, p string){
	"none": func(redis.Pipeliner, string) {},
	"one":  func(q redis.Pipeliner, p string) { q.Set(bg, p, "\x00\xff\r\n", time.Hour) },
	"types": func(q redis.Pipeliner, p string) {
		q.HSet(bg, p+"h", "f", 1.5)
		q.HGetAll(bg, p+"h")
		q.HIncrByFloat(bg, p+"h", "f", 0.25)
		q.ZAdd(bg, p+"z", redis.Z{Score: 2.5, Member: "m"})
		q.ZRangeWithScores(bg, p+"z", 0, -1)
		q.SetNX(bg, p, true, 0)
		q.SetNX(bg, p, false, time.Hour)
		q.MGet(bg, p+"missing", p)
		q.LRange(bg, p+"missing", 0, -1)
		q.TTL(bg, p)
	},
	"big integers": func(q redis.Pipeliner, p string) {
		q.IncrBy(bg, p, 1<<53+1)
		q.DecrBy(bg, p+"d", math.MaxInt64)
		q.HIncrBy(bg, p+"h", "f", 1<<62+1)
	},
	"missing":     func(q redis.Pipeliner, p string) { q.Get(bg, p) },
	"no rollback": func(q redis.Pipeliner, p string) { q.Set(bg, p, 1, 0); q.LPush(bg, p, 1); q.Incr(bg, p) },
	"bad arity":   func(q redis.Pipeliner, p string) { q.Set(bg, p, 1, 0); q.SAdd(bg, p+"s") },
	"script":      func(q redis.Pipeliner, p string) { q.Eval(bg, "return redis.call('INCR', KEYS[1])", []string{p}) },
	"wide":        func(q redis.Pipeliner, p string) { q.RPush(bg, p, make([]string, 20_000)) },
	"long": func(q redis.Pipeliner, p string) {
		for range 2000 {
			q.Incr(bg, p)
		}
	},
}

func TestCommitIsTxPipelined(t *testing.T) {
	r := newRig(t)
	for _, protocol := range []int{2, 3} {
		client := clientOf(t, &redis.Options{Addr: r.Addr, Protocol: protocol})
		lease := hold(t, lockerOn(t, client), "lock"+strconv.Itoa(protocol))
		for name, queue := range transactions {
			p := name + strconv.Itoa(protocol)
			result := func(exec func(func(redis.Pipeliner) error) error) string {
				var cmds []redis.Cmder
				err := exec(func(q redis.Pipeliner) error { queue(q, p); cmds = q.Cmds(); return nil })
				keys := client.Keys(bg, p+"*").Val()
				defer client.Del(bg, append(keys, p)...)
				if name == "bad arity" { // which command shows which error is go-redis's business
					return fmt.Sprint(err != nil, len(keys))
				}
				return fmt.Sprint(cmds, err, err == redis.Nil, len(keys)) //nolint:errorlint // as callers write it
			}
			want := result(func(fn func(redis.Pipeliner) error) error { _, err := client.TxPipelined(bg, fn); return err })
			for range 2 { // a command's first use goes through WATCH
				if got := result(func(fn func(redis.Pipeliner) error) error { return lease.Commit(bg, fn) }); got != want {
					t.Errorf("%s:\n got %.600q\nwant %.600q", p, got, want)
				}
			}
		}
	}
}

func TestCommitWritesNothingWithoutTheLease(t *testing.T) {
	r := newRig(t)
	a := r.locker(guard.WithTTL(long))
	for name, queue := range transactions {
		_ = hold(t, a, name).Commit(bg, func(q redis.Pipeliner) error { queue(q, "first"+name); return nil })
		is(t, runAll(bg, a, []string{"x" + name, "y" + name}, func(ctx context.Context) error {
			ok(t, r.rdb.Del(bg, "y"+name).Err())
			hold(t, r.locker(), "y"+name)
			err := leaseOf(ctx).Commit(bg, func(q redis.Pipeliner) error { queue(q, "data"); return nil })
			equal(t, is(t, err, guard.ErrLost).Ran, true)
			equal(t, context.Cause(ctx), guard.ErrLost)
			return nil
		}), guard.ErrLost)
		equal(t, len(r.rdb.Keys(bg, "data*").Val()), 0)
	}
}

func TestCommitTakesOneRoundTrip(t *testing.T) {
	r := newRig(t)
	l, link := r.relayed(guard.WithTTL(long))
	lease := hold(t, l, "k")
	ok(t, lease.Commit(bg, queueTypes))
	before := link.Stats().RoundTrips
	for i := range 50 {
		ok(t, set(lease, "data", "x"))
		ok(t, lease.Commit(bg, func(q redis.Pipeliner) error { transactions["types"](q, strconv.Itoa(i)); return nil }))
	}
	if trips := link.Stats().RoundTrips - before; trips > 105 {
		t.Errorf("%d round trips for 100 commits", trips)
	}
}

func TestCommitRefusals(t *testing.T) {
	r := newRig(t)
	l := r.locker()
	lease, mine := hold(t, l, "k"), errors.New("mine")
	is(t, set(lease, "k", "x"), guard.ErrInvalidKey, "the lock")
	is(t, lease.Commit(bg, func(q redis.Pipeliner) error { return q.Del(bg, "data", "k").Err() }), guard.ErrInvalidKey)
	is(t, set(hold(t, l, "read", guard.Shared()), "data", "x"), errors.ErrUnsupported, "shared")
	equal(t, lease.Commit(bg, func(q redis.Pipeliner) error { q.Incr(bg, "data"); return mine }), mine)
	if lease.Commit(bg, func(q redis.Pipeliner) error { q.Incr(bg, "data"); _, _ = q.Exec(bg); return nil }) == nil {
		t.Error("Exec inside Commit was accepted")
	}
	ok(t, lease.Commit(bg, func(q redis.Pipeliner) error { return q.RPush(bg, "orders", "k").Err() }))
	ended, cancel := context.WithCancel(bg)
	cancel()
	is(t, lease.Commit(ended, queueTypes), context.Canceled, "nothing was written")
	equal(t, set(leaseOf(bg), "data", "x") != nil, true)
	ok(t, lease.Release(bg))
	is(t, set(lease, "data", "x"), guard.ErrLost)
	equal(t, r.rdb.Exists(bg, "data").Val(), 0)
}

// It also pins go-redis's NoRetry, without which the command is sent again.
func TestCommitRunsAtMostOnce(t *testing.T) {
	r := newRig(t)
	l, link := r.relayed()
	lease := hold(t, l, "k")
	ok(t, lease.Commit(bg, func(q redis.Pipeliner) error { return q.Incr(bg, "warm").Err() }))
	link.CutAt(relay.Replies, relay.Containing("counter"))
	for n := 1; n <= 2; n++ {
		is(t, lease.Commit(bg, func(q redis.Pipeliner) error {
			for range n {
				q.Incr(bg, "counter")
			}
			return nil
		}), guard.ErrOutcomeUnknown)
	}
	equal(t, r.rdb.Get(bg, "counter").Val(), "3")
}

func queueTypes(q redis.Pipeliner) error { transactions["types"](q, "data"); return nil }

func TestCommitIsNeverHalfApplied(t *testing.T) {
	r := newRig(t)
	move := func(q redis.Pipeliner) error { q.LPop(bg, "from"); q.RPush(bg, "to", "job"); return nil }
	jobs := func() int64 { return r.rdb.LLen(bg, "from").Val() + r.rdb.LLen(bg, "to").Val() }
	ok(t, r.rdb.RPush(bg, "from", "job", "job", "job").Err())
	denied := hold(t, lockerOn(t, r.user("app", "~*", "&*", "+@all", "-rpush")), "a")
	for range 2 {
		equal(t, denied.Commit(bg, move) != nil, true)
		equal(t, jobs(), 3)
	}
	lease := hold(t, r.locker(), "b")
	ok(t, lease.Commit(bg, move))
	ok(t, r.rdb.ConfigSet(bg, "maxmemory", "1").Err())
	_ = lease.Commit(bg, move) // some versions refuse it, and others run all of it
	equal(t, jobs(), 3)
}
