package transport

import (
	"runtime"
	"sync"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

const (
	maxBatch = 512                    // keeps one script call near a millisecond
	farAway  = 400 * time.Microsecond // a round trip that is not loopback
)

// A Batcher sends Ops at once when it can, and together when they arrive while
// others are in flight. It never waits to fill a batch.
type Batcher struct {
	run   func([]proto.Op)
	group *sync.WaitGroup
	wake  chan bool // to a parked worker: true to work, false to exit

	mu       sync.Mutex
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
func NewBatcher(group *sync.WaitGroup, run func([]proto.Op)) *Batcher {
	return &Batcher{run: run, group: group, wake: make(chan bool, 64)}
}

// Submit queues a copy of ops.
func (b *Batcher) Submit(ops ...proto.Op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed && b.active == 0 {
		return
	}
	b.queue = append(b.queue, ops...)
	if b.starting == 0 && b.active < b.width() {
		b.start()
	}
	if !b.watching {
		b.watching = true
		b.watchdog = time.AfterFunc(watchEvery, b.watch)
	}
}

// width is how many batches may be in flight. Two keep both Redis and this
// process busy; a long wire needs more to fill it.
func (b *Batcher) width() int {
	if b.fastest > farAway {
		return 8
	}
	return 2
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

		b.run(batch)
		clear(batch)

		took := time.Since(start)
		b.mu.Lock()
		b.fastest = min(took, b.fastest+b.fastest/16+10*time.Microsecond)
		b.starting++
		b.mu.Unlock()
	}
}
