package guard_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/latchkey/latchkey/guard"
)

var modelSeeds = flag.Uint64("model.seeds", 3, "how many seeds the model test runs")

// A room is the callers inside one key, or inside one lease by re-entry.
type room struct {
	inside map[*guard.Lease]int // to its limit; 0 is shared
	fence  int64
}

// A referee checks each entry against those who are inside.
type referee struct {
	t       *testing.T
	mu      sync.Mutex
	rooms   map[string]*room
	entries map[string]int
}

func (r *referee) enter(name string, lease *guard.Lease, limit int, fence int64) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.rooms[name] == nil {
		r.rooms[name] = &room{inside: map[*guard.Lease]int{}}
	}
	in, live := r.rooms[name], 0
	conflict := false
	for other, its := range in.inside {
		if other.Context().Err() == nil {
			live++
			conflict = conflict || its != limit || limit != 0 && live >= limit
		}
	}
	// A lease never comes back, so if this one is live now it was live above.
	if lease.Context().Err() == nil {
		if conflict {
			r.t.Errorf("%s: limit %d entered beside %v", name, limit, in.inside)
		}
		if fence != 0 && limit == 1 && fence <= in.fence {
			r.t.Errorf("%s: fence %d after %d", name, fence, in.fence)
		}
		in.fence = max(in.fence, fence)
	}
	in.inside[lease] = limit
	r.entries["limit "+strconv.Itoa(limit)]++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(in.inside, lease)
	}
}

func mode(limit int) guard.Option {
	if limit == 0 {
		return guard.Shared()
	}
	return guard.WithLimit(limit)
}

// step makes one random call.
func (r *referee) step(random *rand.Rand, l *guard.Locker) {
	keys, limit := []string{strconv.Itoa(random.IntN(3))}, []int{1, 1, 1, 0, 0, 2, 3}[random.IntN(7)]
	if other := strconv.Itoa(random.IntN(12)); other < "3" && other != keys[0] {
		keys = append(keys, other)
	}
	opts := []guard.Option{mode(limit), guard.WithTTL([]time.Duration{300 * time.Millisecond, long, long}[random.IntN(3)]), guard.WithWait(long / 2)}
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	brief, expected := time.Duration(random.IntN(3000))*time.Microsecond, []error{guard.ErrLost, guard.ErrInvalidOption}
	switch random.IntN(12) {
	case 0, 1:
		time.AfterFunc(brief, cancel)
		expected = append(expected, context.Canceled)
	case 2, 3:
		opts, expected = append(opts, guard.WithWait(brief-time.Millisecond)), append(expected, guard.ErrBusy, guard.ErrUnavailable)
	case 4:
		opts = append(opts, guard.WithMinHold(brief))
	case 5:
		opts = append(opts, guard.WithMaxHold(brief/4))
	case 7:
		opts = append(opts, guard.WithWait(guard.Forever))
	case 6:
		if random.IntN(4) == 0 {
			_ = l.Revoke(bg, keys[0])
		}
	}
	children, inner := max(random.IntN(8)-5, 0), limit
	if limit == 1 {
		inner = random.IntN(2)
	}

	err := runAll(ctx, l, keys, func(ctx context.Context) error {
		lease := leaseOf(ctx)
		defer r.enter(keys[0], lease, limit, lease.Fence())()
		if len(keys) > 1 {
			defer r.enter(keys[1], lease, limit, 0)()
		}
		var group sync.WaitGroup
		defer group.Wait()
		for range children {
			group.Go(func() {
				_ = run(ctx, l, keys[0], func(ctx context.Context) error {
					defer r.enter(lease.Token(), leaseOf(ctx), min(inner, 1), 0)()
					time.Sleep(brief / 8)
					return nil
				}, mode(inner))
			})
		}
		time.Sleep(brief / 4)
		return nil
	}, opts...)

	for _, want := range append(expected, nil) {
		if errors.Is(err, want) {
			return
		}
	}
	r.t.Errorf("a patient caller got %v", err)
}

func TestRandomCallsKeepEveryRule(t *testing.T) {
	for seed := range *modelSeeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			r := newRigSerial(t)
			ref := &referee{t: t, rooms: map[string]*room{}, entries: map[string]int{}}
			lockers := []*guard.Locker{r.locker(), r.locker(), r.locker()}
			var group sync.WaitGroup
			for i := range uint64(24) {
				group.Go(func() {
					random := rand.New(rand.NewPCG(seed, i))
					for range 80 {
						ref.step(random, lockers[i%3])
					}
				})
			}
			group.Wait()
			t.Cleanup(func() {
				for _, key := range r.rdb.Keys(bg, "?").Val() {
					t.Log(r.rdb.Get(bg, key).Val())
				}
			})
			r.noLocksLeft() // well inside the long leases
			for _, l := range lockers {
				ok(t, await(t, async(func() error { return l.Shutdown(bg) })))
			}
			equal(t, len(ref.entries), 4)
		})
	}
}
