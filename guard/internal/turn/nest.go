package turn

import (
	"fmt"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// A nest is the Holds that have re-entered from one Hold. They exclude each
// other, but not their parent, and keep its place until the last has ended.
type nest struct {
	queue, running list
	limit          int32  // of those running
	over           bool   // the parent has left
	doubt          bool   // one that has left may yet write
	prev           string // the note of the last to end
}

// nestedLimit is the limit that h has among its siblings. A semaphore's holder
// has one place, so those that re-enter from it use that place one at a time.
func nestedLimit(h *Hold) int32 {
	if h.Parent.Class.Limit > 1 {
		return 1
	}
	return h.Class.Limit
}

func (t *Table) enterNested(h, parent *Hold) {
	h.Parent = parent
	if parent.nest == nil {
		parent.nest = new(nest)
	}
	n, outer, inner := parent.nest, parent.Class.Limit, h.Class.Limit
	switch {
	case outer > 1 && inner > 1 && outer != inner:
		t.end(h, wrongLimit(inner, outer))
	case n.running.len > 0 && n.limit > 1 && inner > 1 && n.limit != inner:
		t.end(h, wrongLimit(inner, n.limit))
	case outer != 1 && outer != inner:
		t.end(h, fmt.Errorf("%w: the context holds it as %s, and this call asks for it as %s", proto.ErrUpgrade, kind(outer), kind(inner)))
	case n.doubt:
		t.end(h, errDoubt)
	case n.queue.len >= t.maxWaiters:
		t.end(h, t.crowded())
	default:
		n.queue.push(h)
		if t.admitNested(parent); h.State() != Waiting {
			return
		}
		h.contended, h.ahead = true, int32(n.running.len+n.queue.len-1)
		if h.Trace != nil {
			h.Trace.met = n.running.front.Trace
		}
		if h.Deadline <= t.now {
			t.Abandon(h)
		} else {
			t.timers.set(alarm{hold: h, at: h.Deadline})
		}
	}
}

func kind(limit int32) string {
	switch limit {
	case 0:
		return "shared"
	case 1:
		return "exclusive"
	}
	return fmt.Sprintf("one of %d", limit)
}

func wrongLimit(asked, theirs int32) error {
	return fmt.Errorf("%w: WithLimit(%d), but the present holders use %d", proto.ErrInvalidOption, asked, theirs)
}

// admits reports whether a caller with this limit may join n holders of another.
func admits(limit int32, n int, theirs int32) bool {
	return n == 0 || limit == theirs && (limit == 0 || n < int(limit))
}

func (t *Table) admitNested(parent *Hold) {
	n := parent.nest
	for h := n.queue.front; h != nil && admits(nestedLimit(h), n.running.len, n.limit); h = n.queue.front {
		n.queue.remove(h)
		n.running.push(h)
		n.limit = nestedLimit(h)
		h.ticket, h.token, h.fence, h.seat = parent.ticket, parent.token, parent.fence, parent.seat
		if h.contended && h.Trace != nil {
			h.Trace.Prev = n.prev
		}
		t.keepEarly(h)
		t.change(h, Holding)
	}
}

// vacate gives up the place of h, which has left, unless Holds that
// re-entered from it still need it.
func (t *Table) vacate(h *Hold) {
	if h.nest != nil && h.nest.running.len > 0 {
		h.nest.over = true
		t.reckon(h)
		return
	}
	t.timers.set(alarm{hold: h, at: Never})
	parent := h.Parent
	if parent == nil {
		t.pass(h)
		return
	}
	parent.nest.running.remove(h)
	parent.nest.prev = h.Trace.read()
	if h.commits > 0 || h.nest != nil && h.nest.doubt {
		parent.nest.doubt = true
		t.refuseNested(parent.nest, errDoubt)
	}
	if t.admitNested(parent); parent.nest.over {
		t.vacate(parent)
	}
}

// The server cannot tell siblings apart, so it would accept the late write.
var errDoubt = fmt.Errorf("%w: an earlier call that re-entered this lease may yet write", proto.ErrOutcomeUnknown)

func (t *Table) refuseNested(n *nest, err error) {
	for n.queue.front != nil {
		waiter := n.queue.front
		n.queue.remove(waiter)
		t.end(waiter, err)
	}
}

// holds reports whether h, or any Hold that re-entered from it, is Holding.
func (h *Hold) holds() bool {
	if h.State() == Holding || h.nest == nil {
		return h.State() == Holding
	}
	for child := h.nest.running.front; child != nil; child = child.next {
		if child.holds() {
			return true
		}
	}
	return false
}

// reckon stops renewing h's ticket once all who are still under it have passed
// their maximum hold.
func (t *Table) reckon(h *Hold) {
	h = h.root()
	if k := h.ticket; !h.spent && !h.holds() {
		h.spent = true
		if k.live--; k.live == 0 {
			t.lose(k, errMaxHold)
		}
	}
}

// loseHold tells h, and all that re-entered from it, that the lease is over.
func (t *Table) loseHold(h *Hold, err error) {
	t.timers.set(alarm{hold: h, at: Never})
	if h.State() == Holding {
		h.err = err
		t.change(h, Lost)
	}
	if h.nest == nil {
		return
	}
	t.refuseNested(h.nest, err)
	for child := h.nest.running.front; child != nil; child = child.next {
		t.loseHold(child, err)
	}
}
