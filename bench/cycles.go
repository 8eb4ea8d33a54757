package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/latchkey/latchkey/guard"
)

// A job is what a caller does while it holds its lock.
type job int

const (
	nothing      job = iota
	getAndSet        // adds one to the protected counter
	getAndCommit     // the same, writing through Lease.Commit
)

const startTimeout = 10 * time.Second

var errLostUpdate = errors.New("the protected counter is wrong")

// cycles is the workload in which callers lock, do a job and unlock, over and over.
type cycles struct {
	instances int
	callers   int // over all instances
	ownKeys   int // keys that each caller has to itself; 0 for one key among all
	job       job
	standing  []guard.Option // with holders: the mode in which they hold
	holders   int            // holds that stay on the one key throughout
	nested    bool           // each cycle re-enters a lock that its caller holds
	overHTTP  bool           // the callers are wrk's connections
}

// A race is one run of a cycles workload.
type race struct {
	cycles
	*trial
	data    redis.UniversalClient // apart from the locks' clients, so that no job queues behind a peer's retries
	counter string
	started func()
	timing  atomic.Bool // the warm-up is over
	over    atomic.Bool
	done    atomic.Int64 // jobs

	mu     sync.Mutex
	waits  []time.Duration
	served int // callers that did a job
}

func (w cycles) run(t *trial, s setting) (sample, error) {
	instances, err := t.open(s, w.instances)
	if err != nil {
		return nil, err
	}
	for i := range w.holders {
		lease, err := instances[i%len(instances)].locker.Acquire(t.ctx, t.key("hot"), w.standing...)
		if err != nil {
			return nil, err
		}
		t.onClose(func() error { return lease.Release(t.ctx) })
	}
	first := make(chan struct{})
	r := &race{cycles: w, trial: t, data: t.clients(0)[0], counter: t.key("counter"), started: func() { close(first) }}
	if err := r.data.Set(t.ctx, r.counter, 0, 0).Err(); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	callers, ctx := errgroup.WithContext(ctx)
	if w.overHTTP {
		callers.Go(func() error { return r.sell(ctx, instances) })
	} else {
		for i := range w.callers {
			callers.Go(func() error { return r.call(ctx, instances[i%len(instances)].lock, r.keysOf(i)) })
		}
	}
	select {
	case <-first:
	case <-time.After(startTimeout):
	case <-ctx.Done():
	}
	sleep(ctx, t.duration/4)
	r.timing.Store(true)
	figures, err := r.measure(ctx)

	// No job starts once over is set, so the counter stays safe from a peer that lets go on cancellation.
	r.over.Store(true)
	cancel()
	if err = errors.Join(callers.Wait(), err); err != nil {
		return nil, err
	}
	if r.done.Load() == 0 {
		return nil, fmt.Errorf("no job was done within %v", startTimeout)
	}
	if len(r.waits) > 0 {
		figures[served] = float64(r.served) / float64(r.callers) * 100
		slices.Sort(r.waits)
		figures[p99Wait] = r.waits[len(r.waits)*99/100].Seconds() * 1e3
		figures[longestWait] = r.waits[len(r.waits)-1].Seconds() * 1e3
	}
	figures[jobs] = float64(r.done.Load())
	return figures, r.checkCounter()
}

// measure times the callers that are under way, and gives what one cycle uses.
func (r *race) measure(ctx context.Context) (sample, error) {
	var n, seconds float64
	figures, err := r.site.usageDuring(r.ctx, func() {
		start, before := time.Now(), r.done.Load()
		sleep(ctx, r.duration)
		n, seconds = float64(r.done.Load()-before), time.Since(start).Seconds()
	})
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return sample{rate: 0}, nil // every caller was stuck, so there is no cost of a cycle
	}
	for _, m := range cycleCosts {
		figures[m] /= n
	}
	if trips := figures[roundTrips]; trips > 1 {
		figures[roundTrips] = math.Round(trips*10) / 10 // the measuring adds a few of its own
	}
	figures[rate], figures[cycleTime] = n/seconds, seconds/n*1e6
	return figures, nil
}

func (r *race) keysOf(caller int) []string {
	if r.ownKeys == 0 {
		return []string{r.key("hot")}
	}
	keys := make([]string, r.ownKeys)
	for i := range keys {
		keys[i] = r.key(fmt.Sprintf("%d-%d", caller, i))
	}
	return keys
}

// call is one caller. Its context is its own, cancellable and with a deadline, as a request's is.
func (r *race) call(ctx context.Context, lock lockFunc, keys []string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	loop := func(ctx context.Context) error { return r.loop(ctx, lock, keys) }
	var err error
	if r.nested {
		err = lock(ctx, keys, loop)
	} else {
		err = loop(ctx)
	}
	if r.over.Load() && !errors.Is(err, errLostUpdate) {
		return nil // each library has its own error for being cancelled
	}
	return err
}

func (r *race) loop(ctx context.Context, lock lockFunc, keys []string) error {
	var (
		asked  time.Time // zero unless a timed wait is under way
		waits  []time.Duration
		ran    int
		worked bool
	)
	endWait := func() {
		if !asked.IsZero() && r.timing.Load() {
			waits = append(waits, time.Since(asked))
		}
		asked = time.Time{}
	}
	defer func() {
		endWait() // a caller that starved to the end counts with what it had waited
		r.mu.Lock()
		defer r.mu.Unlock()
		r.waits = append(r.waits, waits...)
		if worked {
			r.served++
		}
	}()
	fn := func(ctx context.Context) error {
		endWait()
		ran++
		worked = worked || !r.over.Load()
		return r.work(ctx)
	}
	for calls := 1; !r.over.Load(); calls++ {
		if r.job != nothing {
			asked = time.Now()
		}
		if err := lock(ctx, keys, fn); err != nil {
			return err
		}
		if ran != calls {
			return fmt.Errorf("%w: %d jobs in %d calls", errLostUpdate, ran, calls)
		}
	}
	return nil
}

// work does the job, under a context that the end of the run does not cancel.
func (r *race) work(held context.Context) error {
	if r.over.Load() {
		return nil
	}
	if r.job != nothing {
		if err := r.increment(held); err != nil {
			return err
		}
	}
	if r.done.Add(1) == 1 {
		r.started()
	}
	return nil
}

func (r *race) increment(held context.Context) error {
	n, err := r.data.Get(r.ctx, r.counter).Int64()
	if err != nil {
		return err
	}
	if r.job == getAndSet {
		return r.data.Set(r.ctx, r.counter, n+1, 0).Err()
	}
	lease, _ := guard.LeaseFrom(held)
	return lease.Commit(r.ctx, func(pipe redis.Pipeliner) error {
		pipe.Set(r.ctx, r.counter, n+1, 0)
		return nil
	})
}

func (r *race) checkCounter() error {
	if r.job == nothing {
		return nil
	}
	n, err := r.data.Get(r.ctx, r.counter).Int64()
	if err == nil && n != r.done.Load() {
		return fmt.Errorf("%w: %d after %d jobs", errLostUpdate, n, r.done.Load())
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
