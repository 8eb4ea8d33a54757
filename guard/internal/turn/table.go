// Package turn is the state machine behind a Locker: events go in, and
// requests and state changes come out. It has no I/O, clock or goroutine.
//
// Callers of one key wait in a line. The front of the line is stood for in
// Redis by a ticket, which is a lease whether it waits or holds. When an
// exclusive ticket is granted, the callers present take a turn: they run one
// after another under it, with no round trip between them.
package turn

import (
	"errors"
	"fmt"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

var (
	errHeld    = fmt.Errorf("%w: another caller holds it", proto.ErrBusy)
	errGone    = fmt.Errorf("%w: the server no longer has it (was the key deleted, overwritten as a data key, or lost in a restart?)", proto.ErrLost)
	errRevoked = fmt.Errorf("%w: %w", proto.ErrLost, proto.ErrRevoked)
	errMaxHold = fmt.Errorf("%w: the maximum hold has passed", proto.ErrLost)
	errEnded   = fmt.Errorf("%w: it has been released", proto.ErrLost)
)

// A Table is the state of every key in use. It is not safe for concurrent
// use. Call Tick with the time before and after each event, and then empty
// Ops and Changed.
type Table struct {
	Ops     []proto.Op // to send
	Changed []*Hold    // whose owners must be told

	maxWaiters int
	newToken   func() proto.Token
	lines      map[string]*line
	spare      []*line
	timers     alarms
	now        time.Duration
	rtt        time.Duration // a recent worst reply time
	nearest    time.Duration // and a recent best
	pushed     bool          // grants arrive without being asked for
	closed     bool
}

// New returns an empty Table.
func New(maxWaiters int, newToken func() proto.Token) *Table {
	return &Table{maxWaiters: maxWaiters, newToken: newToken, lines: map[string]*line{}}
}

// Tick moves the clock to now, and does what has fallen due.
func (t *Table) Tick(now time.Duration) {
	t.now = max(t.now, now)
	for t.Next() <= t.now {
		m := t.timers[0]
		t.timers.set(alarm{Never, m.hold, m.ticket})
		if m.ticket != nil {
			t.tend(m.ticket)
			t.advance(m.ticket.line)
		} else {
			t.expire(m.hold)
		}
	}
}

// Next returns when Tick next has something to do.
func (t *Table) Next() time.Duration {
	if len(t.timers) == 0 {
		return Never
	}
	return t.timers[0].at
}

// Drained reports whether the Table is closed and nothing is left in Redis.
func (t *Table) Drained() bool { return t.closed && len(t.lines) == 0 }

// Close refuses all waiters, present and future. Holders go on, and may re-enter.
func (t *Table) Close() {
	t.closed = true
	for _, l := range t.lines {
		t.refuseAll(l, proto.ErrClosed)
		t.advance(l)
	}
}

// Enter starts h's wait.
func (t *Table) Enter(h *Hold) {
	h.arrived = t.now
	// A released lease passes the caller on to the one around it.
	for p := h.Parent; p != nil; p = p.Parent {
		if p.err != nil {
			t.end(h, p.err)
			return
		}
		if p.State() == Holding {
			t.enterNested(h, p)
			return
		}
	}
	h.Parent = nil
	l := t.lines[h.Key]
	switch {
	case t.closed:
		t.end(h, proto.ErrClosed)
		return
	case l == nil:
		l = t.open(h.Key)
	case l.queue.len >= t.maxWaiters:
		t.end(h, t.crowded())
		return
	}
	t.join(l, h)
	t.advance(l)
}

func (t *Table) crowded() error {
	return fmt.Errorf("%w: %d callers already wait for it here (see WithMaxWaiters)", proto.ErrBusy, t.maxWaiters)
}

// Abandon ends h's wait early, and h.Err says what it was waiting for. It does
// nothing if the wait is over.
func (t *Table) Abandon(h *Hold) {
	switch {
	case h.State() != Waiting:
	case h.Parent != nil:
		h.Parent.nest.queue.remove(h)
		t.end(h, errHeld)
		t.admitNested(h.Parent)
	default:
		t.refuse(h, h.line.reason(h))
		t.advance(h.line)
	}
}

// Limit makes h lose its lease d from now.
func (t *Table) Limit(h *Hold, d time.Duration) {
	if h.State() == Holding && d < Never-t.now {
		h.limit.Store(int64(t.now + d))
		t.timers.set(alarm{hold: h, at: t.now + d})
	}
}

// Leave ends h's tenure. used is false if the caller never got to run: the
// minimum hold then does not apply, and h waits only briefly for the server.
func (t *Table) Leave(h *Hold, used bool) {
	if s := h.State(); s != Holding && s != Lost {
		return
	}
	k := h.ticket
	if used {
		k.keep = max(k.keep, h.Class.MinHold)
	}
	if h.Trace != nil && k.renewErr != nil {
		h.Trace.RenewErr = k.renewErr
	}
	h.state.Store(uint32(Leaving))
	t.vacate(h)
	// The last one out waits for the release, so that the lock is free when
	// its call returns.
	if k.phase == retiring && t.now < k.expiry() {
		wait := releaseWait
		if !used {
			wait = giveBackWait
		}
		t.await(h, k, min(t.now+wait, k.expiry()))
	} else {
		h.state.Store(uint32(Ended))
	}
	t.advance(k.line)
}

// BeginCommit returns what the server must check before it writes for h.
// EndCommit must follow if there is no error.
func (t *Table) BeginCommit(h *Hold) (proto.Claim, error) {
	if h.err != nil {
		return proto.Claim{}, h.err
	}
	if h.State() != Holding {
		return proto.Claim{}, errEnded
	}
	h.ticket.commits++
	h.commits++
	return proto.Claim{Key: h.Key, Token: h.ticket.token, Slot: h.ticket.slot}, nil
}

// EndCommit records how a commit ended. One whose outcome is unknown stays
// counted: it may yet arrive, and must not pass under the next caller.
func (t *Table) EndCommit(h *Hold, err error) {
	k := h.ticket
	if !errors.Is(err, proto.ErrOutcomeUnknown) {
		k.commits--
		h.commits--
	}
	if stale, ok := errors.AsType[proto.StaleClaimError](err); ok && stale.Key == h.Key {
		t.lose(k, err)
		t.advance(k.line)
	}
}

// Listening records whether pushes arrive. Since some may have been missed,
// every ticket asks the server where it stands.
func (t *Table) Listening(pushed bool) {
	t.pushed = pushed
	for _, l := range t.lines {
		for _, k := range l.tickets {
			if k.phase != retiring {
				t.refresh(k, t.now)
			}
		}
	}
}

// expire handles the timer of h.
func (t *Table) expire(h *Hold) {
	switch {
	case h.State() == Waiting && h.Parent != nil:
		t.Abandon(h)
	case h.State() == Waiting:
		t.overdue(h)
		t.advance(h.line)
	case h.State() == Leaving:
		t.settle(h.ticket, nil, proto.ErrSilent)
	default:
		t.loseHold(h, errMaxHold)
		t.reckon(h)
		t.advance(h.ticket.line)
	}
}

// change moves h to a state that its owner waits for.
func (t *Table) change(h *Hold, s State) {
	if tr := h.Trace; tr != nil && tr.met != nil {
		tr.Met, tr.met = tr.met.read(), nil
	}
	t.timers.set(alarm{hold: h, at: Never})
	h.state.Store(uint32(s))
	t.Changed = append(t.Changed, h)
}

func (t *Table) end(h *Hold, err error) {
	if h.err == nil {
		h.err = err
	}
	t.change(h, Ended)
}
