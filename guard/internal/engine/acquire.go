package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/store"
	"github.com/latchkey/latchkey/guard/internal/turn"
)

// However short its wait, a call gives Redis time to answer.
const (
	tryBound = 2 * time.Second
	minBound = 500 * time.Millisecond
)

// A Request is what a call asks for, beside its Class.
type Request struct {
	Keys          []string // in order, without repeats
	Wait, MaxHold time.Duration
	Trace         *turn.Trace
}

// Acquire takes every key for g, or none. It returns the index of the key that
// an error is about.
//
// A caller waits for a key only while all that it holds sort before it, so
// calls cannot deadlock. Keys that are free are taken many at a time.
func (e *Engine) Acquire(ctx context.Context, g *Grip, req Request) (int, error) {
	g.engine, g.holds = e, g.room[:0]
	if err := g.refusal(ctx, req.Keys); err != nil {
		return 0, err
	}
	limit, hurried := ctx.Deadline()
	var deadline, bound time.Duration
	for window := len(req.Keys); ; {
		start := len(g.holds)
		window = min(window, len(req.Keys)-start)
		now := e.lock()
		if bound == 0 {
			deadline = now + min(max(req.Wait, 0), turn.Never-now)
			if bound = max(deadline, now+minBound); req.Wait <= 0 {
				bound = now + tryBound
			}
		}
		for _, key := range req.Keys[start : start+window] {
			h := g.newHold(key, req.Trace)
			if h.Deadline, h.Bound = deadline, bound; window > 1 {
				h.Deadline = now
			}
			e.table.Enter(h)
		}
		e.finish(len(e.table.Ops) > 0 && (!hurried || limit.Sub(e.epoch)-now > store.LendBound))

		g.await(ctx, start)
		failed := slices.IndexFunc(g.holds[start:], func(h *turn.Hold) bool { return h.State() != turn.Holding })
		at, err := start+max(failed, 0), error(nil)
		if failed >= 0 {
			err = g.holds[at].Err()
		}
		for _, h := range g.holds[start:] {
			g.observe(h)
		}

		switch {
		case ctx.Err() != nil:
			g.giveBack(0)
			return at, interrupted(ctx, err)
		case err == nil && len(g.holds) < len(req.Keys):
			window *= 2
		case err == nil:
			// An earlier key may have been lost during the wait for a later one.
			if at, err = g.start(req.MaxHold); err == nil {
				return 0, nil
			}
			if g.giveBack(0); e.now() >= bound {
				return at, err
			}
			window = len(req.Keys)
		case e.now() < deadline && (errors.Is(err, proto.ErrLost) && g.holds[at].Parent == nil || window > 1 && passing(err)):
			g.giveBack(at)
			window = 1
		default:
			g.giveBack(0)
			return at, err
		}
	}
}

// passing reports whether waiting may mend err.
func passing(err error) bool {
	return errors.Is(err, proto.ErrBusy) || errors.Is(err, proto.ErrUnavailable) && !proto.IsUnfit(err)
}

// interrupted returns the error of a call whose context has ended. reason is
// what it was waiting for, if anything.
func interrupted(ctx context.Context, reason error) error {
	err := ctx.Err()
	if cause := context.Cause(ctx); !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	if reason != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", reason, err)
	}
	return err
}

// refusal returns why a call cannot start at all.
func (g *Grip) refusal(ctx context.Context, keys []string) error {
	for outer := g.Outer; outer != nil; outer = outer.Outer {
		if lost := outer.Lost(); lost != nil && outer.engine == g.engine &&
			slices.ContainsFunc(keys, func(key string) bool { return outer.find(key) != nil }) {
			return lost
		}
	}
	if ctx.Err() != nil {
		return interrupted(ctx, nil)
	}
	return nil
}

func (g *Grip) find(key string) *turn.Hold {
	if i, ok := slices.BinarySearchFunc(g.holds, key, func(h *turn.Hold, key string) int { return strings.Compare(h.Key, key) }); ok {
		return g.holds[i]
	}
	return nil
}

func (g *Grip) newHold(key string, trace *turn.Trace) *turn.Hold {
	h := &g.first
	if h.Owner != nil {
		h = new(turn.Hold)
	}
	h.Key, h.Class, h.Owner, h.Trace = key, &g.Class, g, trace
	for outer := g.Outer; outer != nil && h.Parent == nil; outer = outer.Outer {
		if outer.engine == g.engine {
			h.Parent = outer.find(key)
		}
	}
	g.holds = append(g.holds, h)
	return h
}

// A bell wakes a parked caller. It may still ring for its last user, so it only
// ever means "look again".
type bell chan struct{}

var bells = sync.Pool{New: func() any { return new(make(bell, 1)) }}

// await parks the caller until the state machine has finished with each Hold
// from the given one on. When ctx ends it abandons those that still wait.
func (g *Grip) await(ctx context.Context, from int) {
	wake, _ := bells.Get().(*bell)
	g.wake.Store(wake)
	defer bells.Put(wake)
	defer g.wake.Store(nil)
	for _, h := range g.holds[from:] {
		for s := h.State(); s == turn.Waiting || s == turn.Leaving; s = h.State() {
			var done <-chan struct{}
			if s == turn.Waiting {
				done = ctx.Done()
			}
			if done == nil {
				<-*wake
				continue
			}
			select {
			case <-*wake:
			case <-done:
				g.engine.lock()
				for _, h := range g.holds[from:] {
					g.engine.table.Abandon(h)
				}
				g.engine.unlock()
			}
		}
	}
}

// observe adds what one Hold met to the call's account of its wait.
func (g *Grip) observe(h *turn.Hold) {
	if contended, ahead := h.Waited(); contended {
		g.Contended, g.Ahead = true, max(g.Ahead, int32(ahead))
	}
}

// start begins the tenure, unless a Hold has been lost already.
func (g *Grip) start(maxHold time.Duration) (int, error) {
	if at, err := g.scan(); err != nil {
		return at, err
	}
	if maxHold > 0 {
		g.engine.lock()
		for _, h := range g.holds {
			g.engine.table.Limit(h, maxHold)
		}
		g.engine.unlock()
	}
	g.started.Store(true)
	// A loss between the scan and now was not passed on.
	if slices.ContainsFunc(g.holds, func(h *turn.Hold) bool { return h.State() != turn.Holding }) {
		_ = g.Lost()
	}
	return 0, nil
}

// leave ends the Holds from the given one on, and waits for their release.
func (g *Grip) leave(from int, used bool) {
	g.engine.lock()
	for _, h := range g.holds[from:] {
		g.engine.table.Leave(h, used)
	}
	handed := len(g.engine.table.Changed) > 0
	g.engine.finish(used && g.holds[from].State() == turn.Leaving)
	if handed {
		// The next holder is queued behind this goroutine, which may be about
		// to write a response. Let it start first.
		runtime.Gosched()
	}
	g.await(context.Background(), from)
}

func (g *Grip) giveBack(from int) {
	g.leave(from, false)
	g.holds = g.holds[:from]
}
