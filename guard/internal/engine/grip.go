package engine

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/turn"
)

// A Grip is one call's hold on all its keys. It ends when it is released or
// any of them is lost. Set Class and Outer, then pass it to Acquire.
type Grip struct {
	Class proto.Class
	Outer *Grip // the innermost Grip in the caller's context

	// What the wait met, once Acquire has returned.
	Ahead     int32
	Contended bool

	started atomic.Bool
	ending  atomic.Pointer[ending]
	engine  *Engine
	wake    atomic.Pointer[bell] // while the caller is parked
	holds   []*turn.Hold         // in key order; fixed once started

	parent           context.Context
	detached, joined Context

	// One key needs no further allocation.
	first turn.Hold
	room  [1]*turn.Hold
}

// An ending is why a Grip is over: the loss of one key, or none for a release.
type ending struct {
	at   int
	lost error
}

var released = new(ending)

// Notify is how the state machine says that a Hold has changed.
func (g *Grip) Notify(h *turn.Hold) {
	if wake := g.wake.Load(); wake != nil {
		select {
		case *wake <- struct{}{}:
		default:
		}
	}
	if h.State() == turn.Lost && g.started.Load() {
		_ = g.Lost()
	}
}

// scan returns the first Hold that has been lost. It reads the clock, because
// after a pause the caller can run before any timer fires.
func (g *Grip) scan() (int, error) {
	now := g.engine.now()
	for i, h := range g.holds {
		if h.State() == turn.Holding && !h.Overrun(now) {
			continue
		}
		g.engine.lock()
		err := h.Err()
		g.engine.unlock()
		if err != nil {
			return i, err
		}
	}
	return 0, nil
}

// over returns how g has ended, or nil if it is live at this instant.
func (g *Grip) over() *ending {
	if g.ending.Load() == nil {
		if at, err := g.scan(); err != nil {
			g.end(&ending{at, err})
		}
	}
	return g.ending.Load()
}

func (g *Grip) end(why *ending) {
	if g.ending.CompareAndSwap(nil, why) {
		g.detached.cancel(why)
		g.joined.cancel(why)
	}
}

// Lost returns why the lease was lost, or nil if it is live or was released.
func (g *Grip) Lost() error {
	if why := g.over(); why != nil {
		return why.lost
	}
	return nil
}

// Release ends g. It returns a loss, also one that only the release has found,
// and the index of its key. Call it once.
func (g *Grip) Release() (int, error) {
	g.over()
	g.end(released)
	g.leave(0, true)
	if why := g.ending.Load(); why.lost != nil {
		return why.at, why.lost
	}
	for i, h := range g.holds {
		if err := h.Err(); err != nil {
			return i, err
		}
	}
	return 0, nil
}

// Fence returns the fence of the i-th key.
func (g *Grip) Fence(i int) int64 { return g.holds[i].Fence() }

// Key returns the i-th key.
func (g *Grip) Key(i int) string { return g.holds[i].Key }

// Token returns the ticket of the i-th key, and g's place in its turn.
func (g *Grip) Token(i int) (proto.Token, int) { return g.holds[i].Token() }

// TTL returns the length of the lease on the i-th key.
func (g *Grip) TTL(i int) time.Duration { return g.holds[i].TTL() }

// Reentered reports whether the i-th key was already held by the caller's context.
func (g *Grip) Reentered(i int) bool { return g.holds[i].Parent != nil }

// Commit runs cmds if the server still has every ticket of g.
func (g *Grip) Commit(ctx context.Context, cmds []redis.Cmder) error {
	e, claims := g.engine, make([]proto.Claim, 0, len(g.holds))
	var err error
	e.lock()
	for _, h := range g.holds {
		var claim proto.Claim
		if claim, err = e.table.BeginCommit(h); err != nil {
			break
		}
		claims = append(claims, claim)
	}
	e.unlock()
	if err == nil && ctx.Err() != nil {
		err = fmt.Errorf("%w: nothing was written (to commit after the caller has left, pass lease.Context())", ctx.Err())
	}

	if err == nil {
		err = e.Store.Commit(ctx, claims, cmds)
	} else {
		for _, cmd := range cmds {
			cmd.SetErr(err)
		}
	}
	e.lock()
	defer e.unlock()
	for _, h := range g.holds[:len(claims)] {
		e.table.EndCommit(h, err)
	}
	return err
}
