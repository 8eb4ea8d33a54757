package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/faults"
)

// patience is longer than any fault and the queue that it leaves. A caller that
// runs out of it was stranded.
const patience = time.Minute

// lane is a range of keys and the way that they are used.
type lane struct {
	first, keys int32
	callers     int // in each worker
	limit       int32
	ttl         time.Duration
	hold        time.Duration // the longest between the read and the write
}

func lanes(topology faults.Topology) []lane {
	all := []lane{
		// Always contended: queues, pushed grants and turns.
		{first: 0, keys: faults.HotKeys, callers: 6, limit: 1, ttl: faults.TTL},
		// Held across renewals, and mostly held when a fault begins.
		{first: 3, keys: 2, callers: 2, limit: 1, ttl: faults.TTL, hold: faults.TTL * 3 / 2},
		{first: 5, keys: 2, callers: 1, limit: 1, ttl: faults.LongTTL, hold: faults.LongTTL * 3 / 2},
		// Seldom contended: the short form and batches.
		{first: 8, keys: faults.Keys - 8, callers: 2, limit: 1, ttl: faults.TTL},
	}
	if topology != faults.Quorum {
		all = append(all, lane{first: 7, keys: 1, callers: 2, limit: 3, ttl: faults.TTL, hold: 50 * time.Millisecond})
	}
	return all
}

// caller is one goroutine that takes locks until the worker stops.
type caller struct {
	*worker
	lane      lane
	rng       *rand.Rand
	lastGrant atomic.Int64 // a faults.Instant
}

func (c *caller) loop() {
	for !c.stopping.Load() {
		check(c.call())
		time.Sleep(c.upTo(c.Rest))
	}
}

// call takes one lock, and returns an error if the Locker gave one that it must not.
func (c *caller) call() error {
	ctx := context.Background()
	call := faults.Call{Key: c.pickKey(), Also: faults.NoKey, Limit: c.lane.limit}
	keys := []string{faults.LockKey(call.Key)}
	opts := []guard.Option{guard.WithLocker(c.locker), guard.WithTTL(c.lane.ttl), guard.WithWait(patience)}

	switch mode, other := c.rng.IntN(100), c.pickKey(); {
	case call.Limit > 1:
		opts = append(opts, guard.WithLimit(int(call.Limit)))
	case mode < 15:
		call.Limit = 0
		opts = append(opts, guard.Shared())
	case mode < 20 && other != call.Key:
		call.Also = other
		keys = append(keys, faults.LockKey(other))
	}

	patient := false
	switch c.rng.IntN(30) {
	case 0:
		opts = append(opts, guard.WithWait(0))
	case 1:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.upTo(5*time.Millisecond))
		defer cancel()
	default:
		patient = true
	}

	_, err := guard.DoAll(ctx, keys, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, c.work(ctx, &call)
	}, opts...)
	gaveUp := errors.Is(err, guard.ErrBusy) || errors.Is(err, guard.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded)
	switch {
	case err == nil, errors.Is(err, guard.ErrLost) && call.ID != 0, gaveUp && !patient:
		return nil
	case gaveUp:
		return fmt.Errorf("a patient caller was stranded or turned away at %v: %w", faults.Now(), err)
	default:
		return fmt.Errorf("unexpected error at %v: %w", faults.Now(), err)
	}
}

// work is the function under the lock. Like code that never looks at its
// context, it goes on to write after the lease is lost.
func (c *caller) work(ctx context.Context, call *faults.Call) error {
	lease, _ := guard.LeaseFrom(ctx)
	call.ID, call.Fence, call.Live.From = faults.CallID(c.ID, c.ran.Add(1)), lease.Fence(), faults.Now()
	c.lastGrant.Store(int64(call.Live.From))

	// Under DoAll only fn's context speaks for the second key.
	life := lease.Context()
	if call.Also != faults.NoKey {
		life = ctx
	}
	// The clock is read first, so a pause in between cannot overstate the lease.
	live := func() bool {
		now := faults.Now()
		if life.Err() != nil {
			return false
		}
		call.Live.To = now
		return true
	}
	live()

	ctx = context.WithoutCancel(ctx)
	key := faults.DataKey(call.Key)
	value, err := c.store.read(ctx, lease, key, call.Limit == 1)
	call.Saw, call.Access = decode(value), faults.Span{From: call.Live.From, To: faults.Now()}
	if live() && err == nil && call.Limit == 0 {
		call.Outcome = faults.Read
	}

	for end := time.Now().Add(c.upTo(c.lane.hold)); live() && time.Now().Before(end) && !c.stopping.Load(); {
		check(call.Record(c.history))
		time.Sleep(10 * time.Millisecond)
	}

	if err == nil && call.Limit == 1 {
		call.Outcome, call.Access = faults.Unknown, faults.Span{From: faults.Now()}
		check(call.Record(c.history))
		value, call.Outcome = c.store.swap(ctx, lease, key, encode(call.ID))
		call.Replaced, call.Access.To = decode(value), faults.Now()
		live()
	}
	return call.Record(c.history)
}

func (c *caller) pickKey() int32 { return c.lane.first + c.rng.Int32N(c.lane.keys) }

func (c *caller) upTo(d time.Duration) time.Duration {
	return time.Duration(c.rng.Int64N(int64(d) + 1))
}
