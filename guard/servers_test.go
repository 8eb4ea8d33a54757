package guard_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
)

// exercise uses every feature through two Lockers.
func exercise(t *testing.T, rdb redis.Cmdable, a, b *guard.Locker) {
	t.Helper()
	ok(t, a.Ping(bg))
	contend(t, rdb, "hot", []*guard.Locker{a, b}, 5, 5)
	ok(t, runAll(bg, a, []string{"{x}", "y", "z"}, func(ctx context.Context) error {
		is(t, try(b, "y", guard.Shared()), guard.ErrBusy)
		for _, name := range []string{"one", "types", "script"} {
			ok(t, leaseOf(ctx).Commit(ctx, func(q redis.Pipeliner) error { transactions[name](q, "{x}"+name); return nil }))
		}
		return nil
	}))
	lease := hold(t, a, "k", guard.WithLimit(2), guard.WithTTL(time.Second))
	ok(t, try(b, "k", guard.WithLimit(2)))
	state, err := b.Inspect(bg, "k")
	ok(t, err)
	equal(t, len(state.Holders), 1)
	ok(t, b.Revoke(bg, "k"))
	await(t, lease.Context().Done())
	is(t, lease.Release(bg), guard.ErrLost)
}

func TestTLSAndRESP2(t *testing.T) {
	t.Parallel()
	s, config := redistest.StartTLS(t)
	client := clientOf(t, &redis.Options{Addr: s.Addr, TLSConfig: config, Protocol: 2})
	exercise(t, client, lockerOn(t, client), lockerOn(t, client))
	untrusting := clientOf(t, &redis.Options{Addr: s.Addr, TLSConfig: &tls.Config{MinVersion: tls.VersionTLS12}})
	is(t, run(bg, lockerOn(t, untrusting), "k", nothing), guard.ErrUnavailable, "TLSConfig")
}

func (r *rig) user(name string, rules ...string) *redis.Client {
	ok(r.t, r.rdb.ACLSetUser(bg, name, append([]string{"on", ">hunter2", "resetchannels"}, rules...)...).Err())
	return clientOf(r.t, &redis.Options{Addr: r.Addr, Username: name, Password: "hunter2"})
}

func TestTheDocumentedACLRulesAreEnough(t *testing.T) {
	r := newRig(t)
	page, err := os.ReadFile("../docs/production.md")
	ok(t, err)
	rules := strings.Fields(regexp.MustCompile(`ACL SETUSER app on >PASSWORD ([^\x60]*)`).FindStringSubmatch(string(page))[1])
	redistest.StartReplica(t, r.Server)
	data := []string{"~{x}*", "+@hash", "+@sortedset", "+@list", "+ttl", "+incr", "+setnx"}
	log := new(journal)
	client := r.user("app", append(rules, data...)...)
	exercise(t, r.rdb, lockerOn(t, client, guard.WithPrefix("lock:"), log.logger()), lockerOn(t, client, guard.WithPrefix("lock:"), log.logger()))
	equal(t, log.String(), "")
}

func TestWorksWithoutPubSubInfoOrCommand(t *testing.T) {
	for name, client := range map[string]func(*testing.T) *redis.Client{
		"ACL": func(t *testing.T) *redis.Client { return newRig(t).user("app", "~*", "+@all", "-info", "-command") },
		"proxy": func(t *testing.T) *redis.Client {
			var args []string
			for _, command := range []string{"info", "subscribe", "publish", "command", "script", "wait", "client"} {
				args = append(args, "--rename-command", command, "hidden"+command)
			}
			return newRig(t, args...).rdb
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, log := client(t), new(journal)
			exercise(t, client, lockerOn(t, client, log.logger()), lockerOn(t, client, new(journal).logger()))
			equal(t, strings.Count(log.String(), "does not answer INFO"), 1)
			equal(t, strings.Count(log.String(), "refuses SUBSCRIBE"), 1)
		})
	}
}

func TestUnfitServersFailAtOnceWithARemedy(t *testing.T) {
	r := newRig(t)
	uuid := regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{4}`)
	noScripts := newRigSerial(t, "--rename-command", "eval", "xeval")
	for remedy, client := range map[string]*redis.Client{
		"ACL user":  r.user("noscripts", "~*", "+@all", "-eval", "-evalsha"),
		"the rules": r.user("noset", "~*", "+@all", "-set"),
		"password":  clientOf(t, &redis.Options{Addr: r.Addr, Username: "nobody", Password: "hunter2"}),
		"pass EVAL": noScripts.rdb,
	} {
		l := lockerOn(t, client, guard.WithWait(long))
		err := await(t, async(func() error { return run(bg, l, "k", nothing) }))
		is(t, err, guard.ErrUnavailable, remedy)
		is(t, l.Ping(bg), guard.ErrUnavailable, remedy)
		if strings.Contains(err.Error(), "hunter2") || uuid.MatchString(err.Error()) {
			t.Errorf("a secret in %q", err)
		}
	}
}

func TestServerThatMayEvictIsRefused(t *testing.T) {
	r := newRig(t, "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
	l := r.locker(guard.WithWait(long))
	is(t, l.Ping(bg), guard.ErrUnavailable, "volatile-lru", "AllowEviction")
	is(t, await(t, async(func() error { return run(bg, l, "k", nothing) })), guard.ErrUnavailable, "noeviction")
	ok(t, try(r.locker(guard.AllowEviction()), "k"))
	ok(t, r.rdb.ConfigSet(bg, "maxmemory-policy", "noeviction").Err())
	ok(t, try(l, "k"))
	ok(t, r.rdb.ConfigSet(bg, "maxmemory-policy", "allkeys-lru").Err())
	eventually(t, "the change to be noticed", func() bool { return errors.Is(try(l, "k"), guard.ErrUnavailable) })
}

func TestFullServerStillRenewsAndHandsOver(t *testing.T) {
	r := newRig(t)
	a := r.locker(guard.WithTTL(time.Second))
	alone, contended := hold(t, a, "alone"), hold(t, a, "k")
	done := enqueue(t, r.locker(guard.WithTTL(time.Second)), "k", 1, nothing)
	ok(t, r.rdb.ConfigSet(bg, "maxmemory", "1").Err())
	is(t, run(bg, a, "new", nothing), guard.ErrUnavailable, "maxmemory")
	is(t, set(alone, "data", "x"), guard.ErrUnavailable, "maxmemory")
	time.Sleep(1500 * time.Millisecond)
	ok(t, alone.Release(bg))
	ok(t, contended.Release(bg))
	ok(t, await(t, done))
	r.noLocksLeft()
}

func TestFlushesCostNoWait(t *testing.T) {
	r := newRig(t)
	l := r.locker(guard.WithTTL(long))
	lease := hold(t, l, "k")
	ok(t, set(lease, "data", "x"))
	ok(t, r.rdb.ScriptFlush(bg).Err())
	ok(t, lease.Commit(bg, queueTypes))
	ok(t, lease.Release(bg))
	ok(t, r.rdb.FlushAll(bg).Err())
	ok(t, try(l, "k"))
}

func TestRestartedServerGrantsNothingUntilEarlierLeasesEnd(t *testing.T) {
	r := newRig(t)
	a, kill := r.mortal(guard.WithTTL(2 * time.Second))
	b := r.locker(guard.WithTTL(2 * time.Second))
	warm(t, b)
	lease := hold(t, a, "k")
	kill()
	r.Restart()
	warm(t, r.locker()) // a newcomer does not wait, and does not hide the restart from b
	is(t, try(b, "k"), guard.ErrUnavailable, "restarted")
	next := hold(t, b, "k")
	equal(t, context.Cause(lease.Context()), guard.ErrLost)
	equal(t, next.Fence() > lease.Fence(), true)
}

// movableClient returns a client whose new connections can be sent elsewhere,
// as by a DNS name.
func movableClient(t *testing.T, addr string) (*redis.Client, func(string)) {
	var to atomic.Pointer[string]
	to.Store(&addr)
	return clientOf(t, &redis.Options{Addr: addr, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, *to.Load())
	}}), func(addr string) { to.Store(&addr) }
}

func TestDemotedPrimaryIsNeverBusy(t *testing.T) {
	r := newRig(t)
	promoted := redistest.StartReplica(t, r.Server)
	client, redirect := movableClient(t, r.Addr)
	l := lockerOn(t, client)
	warm(t, l)
	ok(t, r.rdb.Set(bg, "held", "x", long).Err())
	ok(t, promoted.Client(t).ReplicaOf(bg, "no", "one").Err())
	host, port, _ := net.SplitHostPort(promoted.Addr)
	ok(t, r.rdb.ReplicaOf(bg, host, port).Err())
	is(t, try(l, "held"), guard.ErrUnavailable, "replica")
	is(t, l.Ping(bg), guard.ErrUnavailable, "replica")
	redirect(promoted.Addr)
	ok(t, run(bg, l, "k", nothing))
}

func TestRestartFromAnOldSnapshotGrantsNoWaiterEarly(t *testing.T) {
	r := newRig(t, "--dbfilename", "kept.rdb")
	a, kill := r.mortal(guard.WithTTL(2 * time.Second))
	lease := hold(t, a, "k")
	done := enqueue(t, r.locker(guard.WithTTL(4*time.Second)), "k", 1, func(context.Context) error {
		if lease.Context().Err() == nil {
			t.Error("two live leases")
		}
		return nil
	})
	ok(t, r.rdb.Save(bg).Err())
	time.Sleep(2200 * time.Millisecond) // the snapshot now shows the holder as expired
	kill()
	r.Restart()
	ok(t, await(t, done))
}

func TestOneLongLeaseDoesNotLengthenEveryRestart(t *testing.T) {
	r := newRig(t)
	l := r.locker(guard.WithTTL(time.Second))
	ok(t, try(l, "nightly", guard.WithTTL(time.Hour)))
	r.Restart()
	warm(t, l)
	is(t, try(l, "nightly", guard.WithTTL(time.Hour)), guard.ErrUnavailable, "restarted")
}

func TestDeniedKeyFailsOnlyItsOwnCaller(t *testing.T) {
	l := lockerOn(t, newRig(t).user("app", "~ok*", "~latchkey:*", "&*", "+@all"))
	for range 10 {
		calls := map[string]<-chan error{}
		for _, key := range []string{"ok1", "ok2", "ok3", "denied", "ok4", "ok5"} {
			calls[key] = async(func() error { return run(bg, l, key, nothing) })
		}
		for key, done := range calls {
			equal(t, await(t, done) != nil, key == "denied")
		}
	}
}
