// Package guardtest gives unit tests a real Locker with no Redis server, and
// ways to reach the busy and lost paths of the code under test.
package guardtest

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
)

// A world is the embedded server behind one Locker.
type world struct {
	client *redis.Client
	rival  *guard.Locker // stands for another process
}

var worlds sync.Map // *guard.Locker to *world

// New returns a Locker that runs the real code on an embedded Redis of its own.
// Both are shut down when the test ends.
func New(t testing.TB, opts ...guard.LockerOption) *guard.Locker {
	t.Helper()
	server := miniredis.RunT(t)
	server.ClockTTL(true)
	w := &world{client: redis.NewClient(&redis.Options{Addr: server.Addr()})}
	t.Cleanup(func() { _ = w.client.Close() })

	// The embedded server has no INFO, and a warning about that is only noise.
	opts = append([]guard.LockerOption{guard.WithLogger(slog.New(quiet{slog.Default().Handler()}))}, opts...)
	l := w.locker(t, opts)
	w.rival = w.locker(t, append(opts, guard.WithMaxHold(0)))
	worlds.Store(l, w)
	t.Cleanup(func() { worlds.Delete(l) })
	return l
}

// quiet passes on errors only.
type quiet struct{ slog.Handler }

func (quiet) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelError }

func (w *world) locker(t testing.TB, opts []guard.LockerOption) *guard.Locker {
	t.Helper()
	l, err := guard.New(w.client, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		// A lease that the test has not released must not hang it.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = l.Shutdown(ctx)
	})
	return l
}

func worldOf(t testing.TB, l *guard.Locker) *world {
	t.Helper()
	w, _ := worlds.Load(l)
	found, ok := w.(*world)
	if !ok {
		t.Fatal("guardtest: the Locker did not come from guardtest.New")
	}
	return found
}

// Client returns a client of l's embedded Redis, for the data that the code
// under test reads, and writes with Commit.
func Client(t testing.TB, l *guard.Locker) *redis.Client {
	t.Helper()
	return worldOf(t, l).client
}

// Busy holds key as another process would, until free is called or the test
// ends. Calls on l wait as usual, so give l a short [guard.WithWait] to get
// [guard.ErrBusy] quickly.
func Busy(t testing.TB, l *guard.Locker, key string) (free func()) {
	t.Helper()
	lease, err := worldOf(t, l).rival.Acquire(context.Background(), key, guard.WithWait(5*time.Second))
	if err != nil {
		t.Fatalf("guardtest: %v", err)
	}
	free = func() { _ = lease.Release(context.Background()) } // the test may have revoked it
	t.Cleanup(free)
	return free
}

// Lose makes the holders of key lose their leases, and returns once they can
// see it. Call it while the code under test holds the lock: from a fake that it
// calls, for example. It fails the test if nobody holds key.
func Lose(t testing.TB, l *guard.Locker, key string) {
	t.Helper()
	worldOf(t, l)
	state, err := l.Inspect(context.Background(), key)
	if err == nil && len(state.Holders) == 0 {
		err = errors.New("nobody holds " + key)
	}
	if err == nil {
		err = l.Revoke(context.Background(), key)
	}
	if err != nil {
		t.Errorf("guardtest: %v", err)
	}
}
