package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// A Context ends with its Grip. Most are never waited on, so it makes the
// standard context that does the work only when one is needed.
type Context struct {
	grip *Grip
	real atomic.Pointer[cancellable]
}

type cancellable struct {
	context.Context
	cancel context.CancelCauseFunc
}

// Bind gives g's contexts their parent. Call it before Acquire.
func (g *Grip) Bind(parent context.Context) {
	g.parent, g.detached.grip, g.joined.grip = parent, g, g
}

// Detached returns a context that ends only with g.
func (g *Grip) Detached() context.Context { return &g.detached }

// Joined returns a context that ends with g or with the parent.
func (g *Grip) Joined() context.Context { return &g.joined }

func (c *Context) isDetached() bool { return c == &c.grip.detached }

func (c *Context) realize() *cancellable {
	r := c.real.Load()
	if r == nil {
		parent := c.grip.parent
		if c.isDetached() {
			parent = context.WithoutCancel(parent)
		}
		r = new(cancellable)
		if r.Context, r.cancel = context.WithCancelCause(parent); !c.real.CompareAndSwap(nil, r) {
			r.cancel(nil)
			r = c.real.Load()
		}
	}
	if why := c.grip.over(); why != nil {
		r.cancel(why.cause())
	}
	return r
}

// cancel follows the end of the Grip. A loss is recorded at once, so that a
// parent that ends later cannot take its place as the cause.
func (c *Context) cancel(why *ending) {
	if why.lost != nil || c.real.Load() != nil {
		c.realize()
	}
}

func (why *ending) cause() error {
	if why.lost != nil {
		return proto.ErrLost
	}
	return nil
}

// Deadline is part of context.Context.
func (c *Context) Deadline() (time.Time, bool) {
	if c.isDetached() {
		return time.Time{}, false
	}
	return c.grip.parent.Deadline()
}

// Done is part of context.Context.
func (c *Context) Done() <-chan struct{} { return c.realize().Done() }

// Err is part of context.Context.
func (c *Context) Err() error {
	if c.grip.over() == nil && (c.isDetached() || c.grip.parent.Err() == nil) {
		return nil
	}
	return c.realize().Err()
}

// Value is part of context.Context. Package context looks for its own type
// here only after it has called Done or Err.
func (c *Context) Value(key any) any {
	if r := c.real.Load(); r != nil {
		return r.Value(key)
	}
	return c.grip.parent.Value(key)
}
