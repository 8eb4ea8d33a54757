package guard_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
	"github.com/latchkey/latchkey/internal/relay"
)

// patience bounds what should happen promptly. It is far above the real time,
// and far below the leases that the tests compare it with.
const (
	patience = 8 * time.Second
	long     = time.Minute
)

var bg = context.Background()

// A rig is one real server.
type rig struct {
	*redistest.Server
	t   *testing.T
	rdb *redis.Client
}

func newRig(t *testing.T, args ...string) *rig {
	t.Helper()
	t.Parallel()
	return newRigSerial(t, args...)
}

// newRigSerial is for tests of what is global: they run before the others start.
func newRigSerial(t *testing.T, args ...string) *rig {
	t.Helper()
	s := redistest.Start(t, args...)
	return &rig{s, t, s.Client(t)}
}

func (r *rig) locker(opts ...guard.LockerOption) *guard.Locker {
	return lockerOn(r.t, r.Client(r.t), opts...)
}

// relayed returns a Locker behind a relay, whose client would wait 10 s for a reply.
func (r *rig) relayed(opts ...guard.LockerOption) (*guard.Locker, *relay.Relay) {
	link := relay.Start(r.t, r.Addr)
	l := lockerOn(r.t, clientOf(r.t, &redis.Options{Addr: link.Addr, ReadTimeout: 10 * time.Second}), opts...)
	r.t.Cleanup(func() { link.Heal(); link.Cut() })
	warm(r.t, l)
	r.subscribed()
	return l, link
}

// subscribed waits until some Locker listens for pushes.
func (r *rig) subscribed() {
	eventually(r.t, "a subscriber", func() bool { return len(r.rdb.PubSubChannels(bg, "*").Val()) > 0 })
}

func (r *rig) noLocksLeft() {
	r.t.Helper()
	noLocksLeft(r.t, r.rdb)
}

func noLocksLeft(t *testing.T, rdb *redis.Client) {
	t.Helper()
	eventually(t, "only fence counters", func() bool {
		for _, key := range rdb.Keys(bg, "*").Val() {
			if !strings.Contains(key, "latchkey:fence") {
				return false
			}
		}
		return true
	})
}

func clientOf(t *testing.T, o *redis.Options) *redis.Client {
	c := redis.NewClient(o)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func lockerOn(t *testing.T, client redis.UniversalClient, opts ...guard.LockerOption) *guard.Locker {
	t.Helper()
	l, err := guard.New(client, opts...)
	ok(t, err)
	shutdownLater(t, l)
	return l
}

func shutdownLater(t *testing.T, l *guard.Locker) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(bg, 100*time.Millisecond)
		defer cancel()
		_ = l.Shutdown(ctx)
	})
}

func nothing(context.Context) error { return nil }

func run(ctx context.Context, l *guard.Locker, key string, fn func(context.Context) error, opts ...guard.Option) error {
	return guard.Run(ctx, key, fn, append([]guard.Option{guard.WithLocker(l)}, opts...)...)
}

func runAll(ctx context.Context, l *guard.Locker, keys []string, fn func(context.Context) error, opts ...guard.Option) error {
	_, err := guard.DoAll(ctx, keys, func(ctx context.Context) (int, error) { return 0, fn(ctx) }, append([]guard.Option{guard.WithLocker(l)}, opts...)...)
	return err
}

// try takes key if it is free, and gives it back.
func try(l *guard.Locker, key string, opts ...guard.Option) error {
	return run(bg, l, key, nothing, append(opts, guard.WithWait(0))...)
}

func warm(t *testing.T, l *guard.Locker) {
	t.Helper()
	ok(t, run(bg, l, "warm", nothing, guard.WithWait(patience)))
}

func hold(t *testing.T, l *guard.Locker, key string, opts ...guard.Option) *guard.Lease {
	t.Helper()
	lease, err := l.Acquire(bg, key, append([]guard.Option{guard.WithWait(patience)}, opts...)...)
	ok(t, err)
	t.Cleanup(func() { _ = lease.Release(bg) })
	return lease
}

func leaseOf(ctx context.Context) *guard.Lease {
	lease, _ := guard.LeaseFrom(ctx)
	return lease
}

// set writes through the lease.
func set(lease *guard.Lease, key, value string) error {
	return lease.Commit(bg, func(p redis.Pipeliner) error { return p.Set(bg, key, value, 0).Err() })
}

func async(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

// enqueue starts a call, and returns once the server shows it as the n-th waiter.
func enqueue(t *testing.T, l *guard.Locker, key string, n int, fn func(context.Context) error, opts ...guard.Option) <-chan error {
	t.Helper()
	done := async(func() error { return run(bg, l, key, fn, append([]guard.Option{guard.WithWait(long)}, opts...)...) })
	waiters(t, l, key, n)
	return done
}

func waiters(t *testing.T, l *guard.Locker, key string, n int) {
	t.Helper()
	eventually(t, "the waiters", func() bool {
		state, err := l.Inspect(bg, key)
		return err == nil && len(state.Waiters) == n
	})
}

func await[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatal("timed out")
	}
	return v
}

func eventually(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !cond(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// is checks that err is a *guard.Error that matches want and has each text in its message.
func is(t *testing.T, err, want error, texts ...string) guard.Error {
	t.Helper()
	e, found := errors.AsType[*guard.Error](err)
	if !found || !errors.Is(err, want) {
		t.Fatalf("got %v (%T), want a *guard.Error for %v", err, err, want)
	}
	if errors.Is(err, guard.ErrBusy) && errors.Is(err, guard.ErrUnavailable) {
		t.Fatalf("%v is both busy and unavailable", err)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("%q does not say %q", err, text)
		}
	}
	return *e
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// A journal is a list that goroutines, or a logger, append to.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) adder(line string) func(context.Context) error {
	return func(context.Context) error { j.add(line); return nil }
}

func (j *journal) Write(p []byte) (int, error) { j.add(string(p)); return len(p), nil }

func (j *journal) logger() guard.LockerOption {
	return guard.WithLogger(slog.New(slog.NewTextHandler(j, nil)))
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.lines, " ")
}

// contend has callers on each Locker increment a counter by GET and SET, and
// checks the total and the order of the fences.
func contend(t *testing.T, rdb redis.Cmdable, key string, lockers []*guard.Locker, callers, rounds int) {
	t.Helper()
	var (
		group sync.WaitGroup
		mu    sync.Mutex
		fence int64
	)
	for _, l := range lockers {
		for range callers {
			group.Go(func() {
				for range rounds {
					err := run(bg, l, key, func(ctx context.Context) error {
						mu.Lock()
						last := fence
						fence = leaseOf(ctx).Fence()
						mu.Unlock()
						if now := leaseOf(ctx).Fence(); now <= last || now >= 1<<53 {
							t.Errorf("fence %d after %d", now, last)
						}
						n, _ := rdb.Get(ctx, key+":count").Int()
						return rdb.Set(ctx, key+":count", n+1, 0).Err()
					}, guard.WithWait(long))
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	group.Wait()
	n, _ := rdb.GetDel(bg, key+":count").Int()
	equal(t, n, len(lockers)*callers*rounds)
}

func numbered(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys
}
