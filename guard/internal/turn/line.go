package turn

import (
	"slices"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

const (
	turnTime   = 20 * time.Millisecond // after which no further caller starts; more on a long wire
	maxBlock   = 256                   // callers in one turn
	maxSpare   = 1024                  // lines kept for reuse
	maxPending = 64                    // places that a semaphore's line asks for at once
)

// A line is one key's callers and tickets in this process.
type line struct {
	crowd
	// An uncontended lock needs no more than these.
	first ticket
	room  [2]*ticket
}

type crowd struct {
	key     string
	queue   list      // waiting, in arrival order
	overdue []*Hold   // past their deadline, for a reason not yet known
	tickets []*ticket // all that may be in Redis
	pending []*ticket // those that wait, all of the first waiter's class

	turn    *ticket // the ticket that the next waiter may follow under
	newest  *ticket // the last to be served, while it holds
	serving int32   // tickets that hold
	limit   int32   // theirs

	unanswered int32  // requests
	blocks     uint32 // how often the line has been seen blocked
	ahead      int32  // other Lockers' callers in front of the pending ticket when it was stored
	stride     int16  // how many fences the last turn would have needed, with room to grow
	curious    bool   // a traced waiter does not know whom it waits for
	failures   uint8
	err        error // the last failure, while Redis goes on failing
	retryAt    time.Duration
	metAt      time.Duration
}

// open returns a line for a key that has none.
func (t *Table) open(key string) (l *line) {
	if last := len(t.spare) - 1; last >= 0 {
		l, t.spare[last], t.spare = t.spare[last], nil, t.spare[:last]
	} else {
		l = new(line)
	}
	l.key, l.stride = key, 8
	l.tickets, l.pending = l.room[0:0:1], l.room[1:1:2]
	t.lines[key] = l
	return l
}

// remove deletes l, which is empty. It is used again unless a reply or a commit
// can still lead to it: a lock's garbage is otherwise mostly its line.
func (t *Table) remove(l *line) {
	delete(t.lines, l.key)
	if l.unanswered == 0 && l.first.commits == 0 && len(t.spare) < maxSpare {
		l.crowd, l.first.standing, l.room = crowd{}, standing{}, [2]*ticket{}
		l.first.validUntil.Store(0)
		t.spare = append(t.spare, l)
	}
}

// join puts h at the back of l.
func (t *Table) join(l *line, h *Hold) {
	h.line, h.blocks = l, l.blocks
	k := l.blocked()
	h.contended, h.ahead = k != nil || l.heldAgainst(h), int32(l.queue.len)+l.serving
	if k != nil {
		h.ahead, h.counted = h.ahead+l.ahead, true
	}
	l.queue.push(h)

	if h.Trace != nil && l.newest != nil && l.heldAgainst(h) {
		h.Trace.met = l.newest.members.front.Trace
	} else if h.Trace != nil {
		l.curious = true
		if k != nil {
			t.refresh(k, k.sent+turnTime)
		}
	}
	if h.Deadline <= t.now {
		t.overdue(h)
	} else if l.queue.len > 1 {
		t.timers.set(alarm{hold: h, at: h.Deadline})
	}
}

// advance serves whoever can be served, and keeps the right tickets pending
// for those who cannot. Every event ends with it.
func (t *Table) advance(l *line) {
	for {
		head := l.queue.front
		if l.turn != nil && (head == nil || *head.Class != l.turn.class || t.now >= l.turn.turnEnd) {
			l.turn = nil
		}
		// All pending tickets go if they are for a class that has left.
		for len(l.pending) > l.queue.len || len(l.pending) > 0 && l.pending[0].class != *head.Class {
			t.retire(l.pending[len(l.pending)-1])
		}
		if i := slices.IndexFunc(l.pending, func(k *ticket) bool { return k.granted && k.fresh(t.now) }); i >= 0 {
			t.serve(l.pending[i])
		} else if !t.judge(l) {
			break
		}
	}

	if l.queue.len == 0 {
		l.failures, l.err, l.retryAt = 0, nil, 0
		if len(l.tickets) == 0 && t.lines[l.key] == l {
			t.remove(l)
		}
		return
	}
	want := min(max(int(l.queue.front.Class.Limit), 1), maxPending, l.queue.len)
	if l.turn == nil && len(l.pending) < want {
		for want = l.queue.run(want); len(l.pending) < want; {
			t.tend(l.newTicket())
		}
	}
	// The first waiter has no alarm of its own while its first request is out,
	// since that is usually all its wait.
	if head := l.queue.front; head.timer == 0 && head.arrived == t.now && len(l.pending) > 0 && l.pending[0].acquiring {
		t.wake(l.pending[0], head.Deadline)
	} else if head.timer == 0 {
		t.timers.set(alarm{hold: head, at: head.Deadline})
	}
}

// serve starts the first waiters under k, which has been granted.
func (t *Table) serve(k *ticket) {
	l := k.line
	l.unpend(k)
	k.phase, k.turnEnd = serving, t.now+min(max(40*t.nearest, turnTime), 10*turnTime)
	l.serving, l.limit, l.newest = l.serving+1, k.class.Limit, k
	k.due = k.renewal()

	n := 1
	if k.class.Limit == 0 {
		n = l.queue.run(l.queue.len)
	} else if k.block > 1 {
		k.seats = int32(l.queue.run(int(k.block)))
	}
	for range n {
		t.seat(k)
	}
	t.tend(k)
}

// seat starts the first waiter under k.
func (t *Table) seat(k *ticket) {
	l, h := k.line, k.line.queue.front
	l.queue.remove(h)
	k.members.push(h)
	k.live++
	h.ticket, h.token, h.fence, h.seat = k, k.token, k.fence, k.seated
	k.seated++
	h.contended = h.contended || h.blocks != l.blocks
	if h.contended && h.Trace != nil {
		h.Trace.Prev = k.prev
	}
	if k.class.Limit == 1 {
		h.fence += int64(h.seat)
		l.blocks++
		// Fences that are reserved and not used run ahead of the clock, so a
		// block is never much larger than the turn before it.
		l.stride = int16(min(2*k.seated+6, maxBlock))
		if l.turn = nil; k.seated < k.seats {
			l.turn = k
		}
	}
	// The server shows this ticket with another caller's fence or note. If
	// this caller is slow, and so worth inspecting, put that right.
	if k.members.len == 1 && (h.seat > 0 || k.noted != h.Trace) {
		k.sole, k.due = false, min(k.due, t.now+turnTime)
	}
	t.change(h, Holding)
}

// pass hands on the place of h, a member of its ticket that has ended.
func (t *Table) pass(h *Hold) {
	k, l := h.ticket, h.line
	k.members.remove(h)
	k.prev = h.Trace.read()
	if !h.spent {
		k.live--
	}
	switch {
	case k.members.len > 0:
		if k.live == 0 {
			t.lose(k, errMaxHold)
		}
	case l.turn == k && k.commits == 0 && k.keep == 0 && k.fresh(t.now):
		k.renewErr = nil
		k.due = k.renewal()
		t.seat(k)
		t.tend(k)
	default:
		t.retire(k)
	}
}

// keepEarly stores the minimum hold of a Hold that re-entered, so that it
// outlasts a crash as its parent's would.
func (t *Table) keepEarly(h *Hold) {
	if k := h.ticket; h.Class.MinHold > max(k.keep, k.class.MinHold) {
		k.keep = h.Class.MinHold
		t.refresh(k, t.now)
	}
}

// meet tells those who arrived since the last time whom they wait for.
func (t *Table) meet(l *line, note string) {
	for h := l.queue.back; h != nil && h.arrived >= l.metAt; h = h.prev {
		if tr := h.Trace; tr != nil && tr.met == nil && tr.Met == "" {
			tr.Met = note
		}
	}
	l.metAt = t.now
}

func (l *line) newTicket() *ticket {
	k := &l.first
	if k.line != nil {
		k = new(ticket)
	}
	k.line, k.class, k.due, k.place = l, *l.queue.front.Class, l.retryAt, int32(len(l.tickets))
	l.tickets, l.pending = append(l.tickets, k), append(l.pending, k)
	return k
}

func (l *line) unpend(k *ticket) {
	i := slices.Index(l.pending, k)
	l.pending = slices.Delete(l.pending, i, i+1)
}

func (l *line) find(token proto.Token) *ticket {
	for _, group := range [][]*ticket{l.pending, l.tickets} {
		for _, k := range group {
			if k.token == token {
				return k
			}
		}
	}
	return nil
}
