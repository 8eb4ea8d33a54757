package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/latchkey/latchkey/guard"
)

// held is the workload in which one Locker holds many locks for three leases.
type held struct {
	locks int
	ttl   time.Duration
}

func (w held) run(t *trial, s setting) (sample, error) {
	instances, err := t.open(s, 1)
	if err != nil {
		return nil, err
	}
	leases := make([]*guard.Lease, w.locks)
	heapBefore, goroutinesBefore := liveHeap(), runtime.NumGoroutine()
	err = forEach(w.locks, func(i int) (err error) {
		leases[i], err = instances[0].locker.Acquire(t.ctx, t.key(strconv.Itoa(i)), guard.WithTTL(w.ttl))
		return err
	})
	if err != nil {
		return nil, err
	}
	used, err := t.site.usageDuring(t.ctx, func() { sleep(t.ctx, 3*w.ttl) })
	if err != nil {
		return nil, err
	}
	figures := sample{
		redisLoad:  used[redisCPU] / float64(3*w.ttl.Microseconds()) * 100,
		heapEach:   (liveHeap() - heapBefore) / float64(w.locks),
		goroutines: float64(runtime.NumGoroutine() - goroutinesBefore),
		jobs:       float64(w.locks),
	}
	var gone atomic.Int64
	err = forEach(w.locks, func(i int) error {
		ended := leases[i].Context().Err() != nil
		if err := leases[i].Release(t.ctx); ended || errors.Is(err, guard.ErrLost) {
			gone.Add(1)
		} else if err != nil {
			return err
		}
		return nil
	})
	figures[lost] = float64(gone.Load())
	return figures, err
}

// waiting is the workload in which one Locker's callers arrive at a key that another
// holds, and wait. It measures up to the release, and then sees each of them served.
type waiting struct {
	waiters int
	hold    time.Duration
}

func (w waiting) run(t *trial, s setting) (sample, error) {
	instances, err := t.open(s, 2)
	if err != nil {
		return nil, err
	}
	keys := []string{t.key("hot")}
	lease, err := instances[0].locker.Acquire(t.ctx, keys[0])
	if err != nil {
		return nil, err
	}
	var (
		waiters errgroup.Group
		served  atomic.Int64
	)
	count := func(context.Context) error {
		n := served.Load()
		runtime.Gosched() // lets a second holder, if there is one, lose the update
		served.Store(n + 1)
		return nil
	}
	used, err := t.site.usageDuring(t.ctx, func() {
		for range w.waiters {
			waiters.Go(func() error { return instances[1].lock(t.ctx, keys, count) })
		}
		sleep(t.ctx, w.hold)
	})
	if err := errors.Join(err, lease.Release(t.ctx), waiters.Wait()); err != nil {
		return nil, err
	}
	if int(served.Load()) != w.waiters {
		return nil, fmt.Errorf("%w: %d after %d jobs", errLostUpdate, served.Load(), w.waiters)
	}
	return sample{commands: used[commands], connections: used[connections], jobs: float64(w.waiters)}, nil
}

func forEach(n int, fn func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(256)
	for i := range n {
		group.Go(func() error { return fn(i) })
	}
	return group.Wait()
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
