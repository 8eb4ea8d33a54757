package turn

import (
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// A State is how far a Hold has come. It only moves forward.
type State uint32

// The states.
const (
	Waiting State = iota
	Holding
	Lost    // the caller is still running, but no longer holds
	Leaving // the caller waits for the server to let go
	Ended
)

// An Owner is told, outside the Table, that the State of its Hold has changed.
type Owner interface{ Notify(*Hold) }

// A Hold is one caller's wait for one key, and then its tenure. The caller
// fills in the exported fields before Enter. Its methods are safe to call at
// the same time as the Table's.
type Hold struct {
	Key   string
	Class *proto.Class
	Owner Owner
	Trace *Trace // nil unless the call is traced
	// Parent is the Hold that the caller's context came from, if any.
	Parent *Hold
	// After Deadline the wait ends as soon as the reason is known. At Bound it
	// ends anyway.
	Deadline, Bound time.Duration

	state  atomic.Uint32
	blocks uint32       // line.blocks on arrival
	limit  atomic.Int64 // when the maximum hold ends; 0 for none
	err    error        // set at most once, before the state that reveals it
	fence  int64
	token  proto.Token

	seat      int32
	ahead     int32
	timer     timer
	commits   int32 // in flight, or of unknown outcome
	spent     bool  // neither it nor any that re-entered from it still holds
	counted   bool  // ahead includes other Lockers' callers
	contended bool
	arrived   time.Duration

	prev, next *Hold
	line       *line
	ticket     *ticket // another's, once the Hold has ended
	nest       *nest
}

// A Trace carries span contexts, as opaque notes, between a Hold and those
// around it. Read its fields only while the Hold is neither Waiting nor Leaving.
type Trace struct {
	note atomic.Pointer[string]
	met  *Trace // the local holder on arrival, whose note may not be set yet

	Met        string // of the holder met on arrival
	Prev       string // of the holder that handed over
	RenewErr   error  // the last failed renewal
	ReleaseErr error  // why the release went on in the background
}

// SetNote sets what those who wait for this Hold are told.
func (t *Trace) SetNote(note string) { t.note.Store(&note) }

func (t *Trace) read() string {
	if t != nil {
		if note := t.note.Load(); note != nil {
			return *note
		}
	}
	return ""
}

// State returns the present state.
func (h *Hold) State() State { return State(h.state.Load()) }

// Err says why a Hold was refused or lost. Call it in state Lost or Ended.
func (h *Hold) Err() error { return h.err }

// Fence returns the fence of a Hold that has been granted.
func (h *Hold) Fence() int64 { return h.fence }

// Token returns the ticket of a Hold that has been granted, and how many
// callers started under that ticket before it.
func (h *Hold) Token() (proto.Token, int) { return h.token, int(h.seat) }

// TTL returns the length of the lease that a granted Hold runs under.
func (h *Hold) TTL() time.Duration { return h.root().Class.TTL }

func (h *Hold) root() *Hold {
	for h.Parent != nil {
		h = h.Parent
	}
	return h
}

// Waited reports, after the wait, whether another holder was in the way and
// how many callers were ahead.
func (h *Hold) Waited() (bool, int) { return h.contended, int(h.ahead) }

// Overrun reports whether a granted Hold has outlived its lease or a maximum
// hold. It is true from that instant, even if Tick has not run yet.
func (h *Hold) Overrun(now time.Duration) bool {
	for p := h; p != nil; p = p.Parent {
		if limit := p.limit.Load(); limit != 0 && int64(now) >= limit {
			return true
		}
	}
	return int64(now) >= h.ticket.validUntil.Load()
}

// A list is an intrusive queue. A Hold is in one list at most.
type list struct {
	front, back *Hold
	len         int
}

func (l *list) push(h *Hold) {
	if h.prev = l.back; l.back == nil {
		l.front = h
	} else {
		l.back.next = h
	}
	l.back = h
	l.len++
}

func (l *list) remove(h *Hold) {
	if h.prev == nil {
		l.front = h.next
	} else {
		h.prev.next = h.next
	}
	if h.next == nil {
		l.back = h.prev
	} else {
		h.next.prev = h.prev
	}
	h.prev, h.next = nil, nil
	l.len--
}

// run counts the Holds at the front that have the first one's class, up to most.
func (l *list) run(most int) (n int) {
	for h := l.front; h != nil && n < most && *h.Class == *l.front.Class; h = h.next {
		n++
	}
	return n
}
