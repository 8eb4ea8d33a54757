package turn

import (
	"fmt"
	"slices"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// A wait that runs out must say whether the lock was busy or Redis was
// failing. This file decides which, and when it is too early to tell.

// tries is how many failures in a row show a caller who does not wait that
// Redis is unavailable, and not just that a pooled connection had gone stale.
const tries = 3

// An obstacle is what the server last said stands in a ticket's way.
type obstacle uint8

const (
	none obstacle = iota
	held
	foreign
	forever
)

var obstacles = [...]error{
	held:    errHeld,
	foreign: fmt.Errorf("%w: the key has a foreign value, from another lock library or a data key (see WithPrefix)", proto.ErrBusy),
	forever: proto.ErrNeverFree,
}

// heldAgainst reports whether holders in this process keep h out.
func (l *line) heldAgainst(h *Hold) bool {
	mismatch := l.limit > 1 && h.Class.Limit > 1 && l.limit != h.Class.Limit // for the server to report
	return !mismatch && !admits(h.Class.Limit, int(l.serving), l.limit)
}

// blocked returns a pending ticket if the server has turned all of them away.
func (l *line) blocked() *ticket {
	if len(l.pending) == 0 || slices.ContainsFunc(l.pending, func(k *ticket) bool { return k.busy == none || k.granted }) {
		return nil
	}
	return l.pending[0]
}

// known reports whether there is a firm reason to refuse h. k is l.blocked().
func (l *line) known(h *Hold, k *ticket) bool {
	// A refusal says nothing to a caller who came after the request was sent.
	return l.failures >= tries || l.heldAgainst(h) || k != nil && (k.stored || k.busyAt >= h.arrived)
}

// reason returns the best account of why h is still waiting.
func (l *line) reason(h *Hold) error {
	switch k := l.blocked(); {
	case l.err != nil:
		return proto.Unavailable(l.err)
	case k != nil:
		return obstacles[k.busy]
	case h.contended || h.blocks != l.blocks:
		return errHeld
	}
	return proto.Unavailable(proto.ErrSilent)
}

// overdue refuses h, whose deadline has passed, or sets it aside until the
// reason is known.
func (t *Table) overdue(h *Hold) {
	l := h.line
	k := l.blocked()
	if t.now >= h.Bound || l.known(h, k) {
		t.refuse(h, l.reason(h))
		return
	}
	l.overdue = append(l.overdue, h)
	t.timers.set(alarm{hold: h, at: min(h.Bound, Never-1)}) // with none, advance would set its deadline again
	if k != nil {
		t.refresh(k, t.now)
	}
}

// judge refuses the overdue waiters whose reason is now known, and reports
// whether there were any.
func (t *Table) judge(l *line) bool {
	// The oldest is the first to be known, so the rest need not be looked at.
	before := l.queue.len
	for len(l.overdue) > 0 {
		if h := l.overdue[0]; h.State() == Waiting {
			if !l.known(h, l.blocked()) {
				break
			}
			t.refuse(h, l.reason(h))
		}
		l.overdue[0], l.overdue = nil, l.overdue[1:]
	}
	return l.queue.len < before
}

// refuse ends the wait of h. If h was the last, it stays a moment until its
// ticket is out of the queue, so that the lock is not granted to nobody.
func (t *Table) refuse(h *Hold, err error) {
	l := h.line
	l.queue.remove(h)
	h.contended = h.contended || h.blocks != l.blocks
	if l.queue.len > 0 || len(l.pending) == 0 || !l.pending[0].stored || l.err != nil {
		t.end(h, err)
		return
	}
	h.err = err
	h.state.Store(uint32(Leaving))
	t.await(h, l.pending[0], t.now+giveBackWait)
}

func (t *Table) refuseAll(l *line, err error) {
	for l.queue.front != nil {
		t.refuse(l.queue.front, err)
	}
}

// fail records that a request for l's waiters has failed or gone unanswered.
func (t *Table) fail(l *line, err error) {
	if proto.IsUnfit(err) {
		l.err = err
		t.refuseAll(l, proto.Unavailable(err))
		return
	}
	// Silence says less than any error. The tickets of a semaphore fail together.
	if l.err == nil || err != proto.ErrSilent { //nolint:errorlint // never wrapped
		l.err = err
	}
	if t.now >= l.retryAt {
		l.failures = min(l.failures+1, 16)
		l.retryAt = t.now + backoff(l.failures)
	}
}

func backoff(failures uint8) time.Duration { return time.Millisecond << min(failures, 7) }
