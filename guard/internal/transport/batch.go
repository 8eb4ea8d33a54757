package transport

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

const (
	maxBatch   = 512                    // keeps one script call near a millisecond
	smallBatch = 2                      // a release, and the next ticket
	calmRun    = 16                     // calm batches before a caller may send its own
	farAway    = 400 * time.Microsecond // a round trip that is not loopback
)

// A Batcher sends Ops at once when it can, and together when they arrive while
// others are in flight. It never waits to fill a batch.
type Batcher struct {
	run     func(ops []proto.Op, brief bool)
	group   *sync.WaitGroup
	wake    chan bool // to a parked worker: true to work, false to exit
	sendOwn func()
	calm    atomic.Int64 // batches in a row that were small, quick and answered

	mu       sync.Mutex
	own      []proto.Op // what a caller is sending itself
	queue    []proto.Op
	active   int // workers that are not parked
	starting int // those that have yet to take a batch
	parked   int
	started  time.Time     // the latest batch
	fastest  time.Duration // about the shortest recent round trip
	watching bool
	closed   bool
	watchdog *time.Timer
}

// NewBatcher returns a Batcher that passes each batch to run, on goroutines
// that it adds to group.
func NewBatcher(group *sync.WaitGroup, run func(ops []proto.Op, brief bool)) *Batcher {
	b := &Batcher{run: run, group: group, wake: make(chan bool, 64)}
	b.sendOwn = b.carry
	return b
}

// Submit queues a copy of ops.
func (b *Batcher) Submit(ops []proto.Op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed && b.active == 0 {
		return
	}
	b.queue = append(b.queue, ops...)
	if b.starting == 0 && b.active < b.width() {
		b.start()
	}
	b.startWatch()
}

// Lend returns a function with which the caller must send ops itself, or nil.
// On a near and idle server, waking a worker and being woken by it would cost
// a lone caller more than the round trip.
func (b *Batcher) Lend(ops []proto.Op) func() {
	if b.calm.Load() < calmRun {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.active > 0 || b.closed {
		return nil
	}
	b.active, b.own, b.started = 1, append(b.own, ops...), time.Now()
	b.group.Add(1)
	b.startWatch()
	return b.sendOwn
}

func (b *Batcher) carry() {
	defer b.group.Done()
	start := time.Now()
	b.run(b.own, true)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.learn(b.own, start)
	b.own, b.active = b.own[:0], b.active-1
	if len(b.queue) > 0 && b.starting == 0 {
		b.start()
	}
}

// learn records how a batch went, and empties it.
func (b *Batcher) learn(batch []proto.Op, start time.Time) {
	took := time.Since(start)
	b.fastest = min(took, b.fastest+b.fastest/16+10*time.Microsecond)
	if b.calm.Add(1); len(batch) > smallBatch || b.fastest > farAway || took > briefTimeout/4 || batch[0].Err != nil {
		b.calm.Store(0)
	}
	clear(batch)
}

func (b *Batcher) startWatch() {
	if !b.watching {
		b.watching = true
		b.watchdog = time.AfterFunc(watchEvery, b.watch)
	}
}

// width is how many batches may be in flight. Four keep both Redis and this
// process busy; a long wire needs more to fill it.
func (b *Batcher) width() int {
	if b.fastest > farAway {
		return 8
	}
	return 4
}

func (b *Batcher) start() {
	b.active++
	b.starting++
	if b.parked > 0 {
		b.parked--
		b.wake <- true
	} else {
		b.group.Go(b.work)
	}
}

const watchEvery = 20 * time.Millisecond

// watch opens another connection when those in use have stalled, since their
// read timeout may be longer than a lease. It also retires idle workers.
func (b *Batcher) watch() {
	b.mu.Lock()
	defer b.mu.Unlock()
	since := time.Since(b.started)
	if b.active == 0 && since > 10*watchEvery {
		b.dismiss()
		b.watching = false
		return
	}
	if len(b.queue) > 0 && b.starting == 0 && since > watchEvery*time.Duration(min(max(b.active-b.width(), 0)+1, 12)) {
		b.start()
	}
	if !b.closed {
		b.watchdog.Reset(watchEvery)
	}
}

func (b *Batcher) dismiss() {
	for ; b.parked > 0; b.parked-- {
		b.wake <- false
	}
}

// Close lets the workers finish what is queued, and then exit.
func (b *Batcher) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.dismiss()
	if b.watching {
		b.watchdog.Stop()
	}
}

// work is kept between batches because go-redis needs a deep stack, which a
// new goroutine would have to grow each time.
func (b *Batcher) work() {
	var batch []proto.Op
	for {
		if len(batch) > 1 {
			runtime.Gosched() // those just woken are about to submit
		}
		b.mu.Lock()
		b.starting--
		if batch = batch[:0]; len(b.queue) <= maxBatch {
			batch, b.queue = b.queue, batch
		} else {
			batch = append(batch, b.queue[:maxBatch]...)
			clear(b.queue[:maxBatch])
			if b.queue = b.queue[maxBatch:]; b.active < b.width() {
				b.start()
			}
		}
		if len(batch) == 0 {
			b.active--
			if cap(batch) > 2*maxBatch || cap(b.queue) > 2*maxBatch {
				batch, b.queue = nil, nil // a burst is over
			}
			if b.closed || b.parked >= b.width() {
				b.mu.Unlock()
				return
			}
			b.parked++
			b.mu.Unlock()
			if !<-b.wake {
				return
			}
			continue
		}
		start := time.Now()
		b.started = start
		b.mu.Unlock()

		b.run(batch, false)

		b.mu.Lock()
		b.learn(batch, start)
		b.starting++
		b.mu.Unlock()
	}
}
