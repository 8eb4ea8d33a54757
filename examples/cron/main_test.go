package main

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
)

func newLocker(t *testing.T, server *redistest.Server) *guard.Locker {
	t.Helper()
	locker, err := guard.New(server.Client(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Shutdown(context.Background()) })
	return locker
}

func TestFleetRunsNoTickTwice(t *testing.T) {
	const instances, ticks = 4, 20
	url := "redis://" + redistest.Start(t).Addr
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var (
		wg   sync.WaitGroup
		mu   sync.Mutex
		seen = map[int64]bool{}
	)
	work := func(_ context.Context, tick time.Time) error {
		mu.Lock()
		defer mu.Unlock()
		if seen[tick.UnixNano()] {
			t.Errorf("tick %v ran twice", tick)
		}
		if seen[tick.UnixNano()] = true; len(seen) == ticks {
			cancel()
		}
		return nil
	}
	for range instances {
		wg.Go(func() {
			if err := run(ctx, url, 20*time.Millisecond, work); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if len(seen) < ticks {
		t.Errorf("%d ticks ran, want %d", len(seen), ticks)
	}
}

func TestLateInstanceSkipsATickWhoseRunnerHasGone(t *testing.T) {
	server, tick, runs := redistest.Start(t), time.Now(), 0
	for range 3 {
		locker := newLocker(t, server)
		err := once(t.Context(), locker, tick, func(context.Context, time.Time) error { runs++; return nil })
		if err := errors.Join(err, locker.Shutdown(t.Context())); err != nil {
			t.Fatal(err)
		}
	}
	if runs != 1 {
		t.Errorf("the job ran %d times", runs)
	}
}

func TestBusyLockInsideTheJobIsAFailure(t *testing.T) {
	locker := newLocker(t, redistest.Start(t))
	held, err := locker.Acquire(t.Context(), "mailer")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = held.Release(t.Context()) }()
	err = once(t.Context(), locker, time.Now(), func(ctx context.Context, _ time.Time) error {
		return guard.Run(ctx, "mailer", func(context.Context) error { return nil }, guard.WithLocker(locker), guard.WithWait(0))
	})
	if !errors.Is(err, guard.ErrBusy) {
		t.Errorf("got %v, want the job's own ErrBusy", err)
	}
}
