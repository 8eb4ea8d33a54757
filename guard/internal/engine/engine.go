// Package engine runs the state machine: it gives it a lock, a clock, one timer
// and a store, and parks callers until it has an answer for them.
package engine

import (
	"context"
	crand "crypto/rand"
	"encoding/binary"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/store"
	"github.com/latchkey/latchkey/guard/internal/turn"
)

// A Store keeps tickets: on one server for each key, or on a quorum.
type Store interface {
	Submit(ops []proto.Op, idle bool) (send func())
	Commit(context.Context, []proto.Claim, []redis.Cmder) error
	Inspect(key string) ([]store.Row, error)
	Revoke(key string) error
	Ping() error
	Close()
}

// An Engine serves one Locker.
type Engine struct {
	Store Store
	epoch time.Time
	done  chan struct{} // closed when Shutdown has nothing left to wait for

	mu      sync.Mutex
	table   *turn.Table
	timer   *time.Timer
	armed   time.Duration // when timer fires
	stopped bool
	errands sync.WaitGroup // calls to Store that are not about a ticket
}

// New returns an Engine on the Store that open makes for it.
func New(maxWaiters int, open func(proto.Sink) Store) *Engine {
	e := &Engine{epoch: time.Now(), done: make(chan struct{}), armed: turn.Never, table: turn.New(maxWaiters, tokens())}
	e.Store = open(e)
	return e
}

// tokens returns a source of version 4 UUIDs. It has its own generator, since
// package uuid's can be replaced by any other code in the process.
func tokens() func() proto.Token {
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // never fails
	random := rand.NewChaCha8(seed)
	return func() (id proto.Token) {
		binary.BigEndian.PutUint64(id[:], random.Uint64()&^0xf000|0x4000)
		binary.BigEndian.PutUint64(id[8:], random.Uint64()>>2|1<<63)
		return id
	}
}

func (e *Engine) now() time.Duration { return time.Since(e.epoch) }

// lock starts an event, and returns its time.
func (e *Engine) lock() time.Duration {
	e.mu.Lock()
	now := e.now()
	e.table.Tick(now)
	return now
}

// unlock ends an event, and does what the state machine has asked for.
func (e *Engine) unlock() { e.finish(false) }

// finish is unlock. A caller that would only wait for the reply, and can spare
// store.LendBound, may be given the request to send.
func (e *Engine) finish(idle bool) {
	t := e.table
	t.Tick(0)
	var send func()
	if len(t.Ops) > 0 {
		send = e.Store.Submit(t.Ops, idle)
		t.Ops = reset(t.Ops)
	}
	if next := t.Next(); next < e.armed {
		if e.armed = next; e.timer == nil {
			e.timer = time.AfterFunc(next-e.now(), e.fire)
		} else {
			e.timer.Reset(next - e.now())
		}
	}
	if t.Drained() && !e.stopped {
		e.stopped = true
		if e.timer != nil {
			e.timer.Stop()
		}
		go func() {
			e.errands.Wait()
			e.Store.Close()
			close(e.done)
		}()
	}

	// Owners are told outside the lock, which they are about to want.
	var few [4]*turn.Hold
	changed := append(few[:0], t.Changed...)
	t.Changed = reset(t.Changed)
	e.mu.Unlock()
	for _, h := range changed {
		h.Owner.Notify(h)
	}
	if send != nil {
		send()
	}
}

// reset empties s for reuse, unless a burst has made it large.
func reset[T any](s []T) []T {
	if cap(s) > 4096 {
		return nil
	}
	clear(s)
	return s[:0]
}

func (e *Engine) fire() {
	e.lock()
	defer e.unlock()
	e.armed = turn.Never
}

// Replies is part of proto.Sink.
func (e *Engine) Replies(ops []proto.Op) {
	e.lock()
	defer e.unlock()
	for i := range ops {
		e.table.Reply(&ops[i])
	}
}

// Push is part of proto.Sink.
func (e *Engine) Push(p proto.Push) {
	e.lock()
	defer e.unlock()
	e.table.Push(p)
}

// Listening is part of proto.Sink.
func (e *Engine) Listening(ok bool) {
	e.lock()
	defer e.unlock()
	e.table.Listening(ok)
}

// Shutdown refuses waiters, and returns when the holders have ended and every
// goroutine has gone, or ctx has ended. It goes on without the caller.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.lock()
	e.table.Close()
	e.unlock()
	select {
	case <-e.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Errand calls fn, which uses the Store, and returns when that does or ctx
// ends: go-redis itself does not give up a read for a context.
func Errand[T any](ctx context.Context, e *Engine, fn func() (T, error)) (zero T, _ error) {
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	var (
		value T
		done  = make(chan error, 1)
	)
	e.mu.Lock()
	if e.stopped {
		done <- proto.ErrClosed
	} else {
		e.errands.Go(func() {
			var err error
			value, err = fn()
			done <- err
		})
	}
	e.mu.Unlock()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return zero, interrupted(ctx, proto.Unavailable(proto.ErrSilent))
	}
}
