package turn

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

const (
	releaseWait  = time.Second            // before a release goes on in the background
	giveBackWait = 50 * time.Millisecond  // the same, for a call that has failed
	minPatience  = 250 * time.Millisecond // before a request is taken for lost
)

type phase uint8

const (
	pending  phase = iota // it waits for the lock
	serving               // callers run under it
	retiring              // it is being released
	forgotten
)

// A ticket is one place in a key's queue in Redis.
//
// Its acquire is sent once. If that brings no answer the ticket is released
// and another takes its place, so no request can overtake a copy of itself.
//
// The fields are narrow because a Locker may hold 100,000 of these.
type ticket struct {
	// validUntil counts from when the last confirmed request was sent, which
	// is before the server started to count. Holds read it with no lock.
	validUntil atomic.Int64
	standing
}

type standing struct {
	line  *line
	class proto.Class
	token proto.Token
	fence int64
	place int32 // in line.tickets
	slot  int32
	timer timer
	block int16

	phase     phase
	acquiring bool // the acquire is still on its way
	maybe     bool // the server may have it
	stored    bool // the server has said that it has it
	granted   bool
	sole      bool
	lost      bool
	awaiting  bool  // the last request is unanswered
	again     bool  // and its answer will be out of date
	failures  uint8 // in a row
	releases  uint8 // sent
	busy      obstacle

	extended time.Duration // when the last request that may extend it was sent
	sent     time.Duration // the last request of any kind
	due      time.Duration // the next
	busyAt   time.Duration // the last that met an obstacle

	members       list  // the callers under it, apart from those that re-entered
	live          int32 // those within their maximum hold
	seated, seats int32 // callers of the turn: so far, and at most
	commits       int32
	turnEnd       time.Duration
	keep          time.Duration // the minimum hold that a caller has earned
	noted         *Trace        // whose note the server has
	prev          string        // the note of the last holder
	renewErr      error
	leaver        *Hold // waits for the release
}

// OpRef makes a ticket a proto.Ref.
func (*ticket) OpRef() {}

// confirm records that the server extended k on a request sent at that time.
func (k *ticket) confirm(sent time.Duration) {
	k.validUntil.Store(int64(max(k.expiry(), sent+k.validity())))
}

// validity leaves a margin for clocks that differ in rate and timers that fire late.
func (k *ticket) validity() time.Duration { return k.class.TTL - k.class.TTL/16 - 2*time.Millisecond }

func (k *ticket) expiry() time.Duration { return time.Duration(k.validUntil.Load()) }

// fresh reports whether enough of the lease is left to start a caller.
func (k *ticket) fresh(now time.Duration) bool { return now+k.class.TTL/4 < k.expiry() }

// renewal is a third of the way through the lease, rounded down so that
// neighbours go in one batch.
func (k *ticket) renewal() time.Duration {
	return (k.expiry() - k.validity() + k.class.TTL/3).Truncate(k.class.TTL / 256)
}

// patience is how long k waits for a reply before it tries another way. The
// client's own timeout may be longer than the lease.
func (t *Table) patience(k *ticket) time.Duration {
	ttl := k.class.TTL
	if k.phase == retiring || k.acquiring {
		return min(max(minPatience<<min(max(k.line.failures, k.failures), 2), 3*t.rtt), max(ttl/2, minPatience))
	}
	return min(max(min(ttl/8, minPatience)<<min(k.failures, 3), 3*t.rtt), ttl/4)
}

// tend does what is due for k, and sets its timer for what is due next.
func (t *Table) tend(k *ticket) {
	if k.phase == serving && t.now >= k.expiry() {
		err := fmt.Errorf("%w: it was not renewed in time", proto.ErrLost)
		if k.renewErr != nil {
			err = fmt.Errorf("%w (%v)", err, k.renewErr) //nolint:errorlint // a loss matches nothing else
		}
		t.lose(k, err)
	}
	if k.phase == forgotten || k.phase == serving && k.lost {
		return
	}
	if k.awaiting && t.now >= k.sent+t.patience(k) {
		k.awaiting, k.due = false, t.now
		if !t.failed(k, proto.ErrSilent) {
			return
		}
		k.due = t.now
	}
	if !k.awaiting && t.now >= k.due {
		t.send(k)
	}

	next := k.due
	if k.awaiting {
		next = k.sent + t.patience(k)
	}
	if k.phase == serving {
		next = min(next, k.expiry())
	}
	if k.line.turn == k && t.now < k.turnEnd {
		next = min(next, k.turnEnd)
	}
	t.wake(k, next)
}

// failed records that k's last request failed, and reports whether k is to
// try again.
func (t *Table) failed(k *ticket, err error) bool {
	k.failures = min(k.failures+1, 16)
	k.due = t.now + min(backoff(k.failures), k.class.TTL/16)
	switch k.phase {
	case pending:
		t.fail(k.line, err)
		if !k.stored {
			t.retire(k)
			return false
		}
	case serving:
		if k.renewErr == nil || err != proto.ErrSilent { //nolint:errorlint // never wrapped
			k.renewErr = err
		}
	default:
		if !k.acquiring && (t.now >= k.extended+k.class.TTL || proto.IsUnfit(err)) {
			t.settle(k, nil, err)
			t.forget(k)
			return false
		}
	}
	return true
}

// refresh makes k ask the server by the given time.
func (t *Table) refresh(k *ticket, by time.Duration) {
	k.again = k.again || k.awaiting && by <= t.now
	k.due = min(k.due, by)
	t.wake(k, k.due)
}

// wake makes k's timer fire by the given time. One that fires early only
// leads back to tend, which is cheaper than moving it each time.
func (t *Table) wake(k *ticket, by time.Duration) {
	if k.timer == 0 || by < t.timers[k.timer-1].at {
		t.timers.set(alarm{ticket: k, at: by})
	}
}

// send asks for whatever k needs next.
func (t *Table) send(k *ticket) {
	l := k.line
	t.Ops = append(t.Ops, proto.Op{Key: l.key, Slot: k.slot, Sent: t.now, Ref: k})
	op := &t.Ops[len(t.Ops)-1]
	op.Class, op.Verb, op.Callers = k.class, proto.Renew, 1
	op.MinHold = max(k.class.MinHold, k.keep)

	switch k.phase {
	case pending:
		head := l.queue.front
		k.noted, op.Note, op.Fence = head.Trace, head.Trace.read(), k.fence
		if k.class.Limit <= 1 {
			op.Callers = int32(min(l.queue.len, 999_999))
		}
		if l.curious {
			op.Flags, l.curious = proto.Curious, false
		}
		if !k.stored {
			k.token, k.acquiring, k.block = t.newToken(), true, 1
			// More callers may come before the grant.
			if k.class.Limit == 1 && k.class.MinHold == 0 && l.queue.len+int(l.serving) > 1 {
				k.block = int16(min(2*l.queue.len+2, int(l.stride)))
			}
			op.Verb, op.Block = proto.Acquire, k.block
			if head.Deadline <= t.now {
				op.Flags |= proto.Try
			}
		}
	case serving:
		h := k.members.front
		op.Note, op.Fence, op.Callers = h.Trace.read(), h.fence, int32(min(k.members.len, 999_999))
	default:
		op.Note, k.releases = k.prev, min(k.releases+1, 2)
		op.Verb, op.TTL, op.Limit, op.MinHold = proto.Release, 0, 0, k.keep
	}
	if k.granted {
		op.Flags |= proto.Granted
	}
	if k.sole && op.MinHold == 0 {
		op.Flags |= proto.Sole
	}
	if op.Verb != proto.Release {
		k.extended = t.now
	}
	op.Token = k.token
	l.unanswered++
	k.sent, k.awaiting, k.again = t.now, true, false
}

// lose stops renewing k and tells its callers. It stays in Redis until they
// end, so that nobody enters beside them before it expires.
func (t *Table) lose(k *ticket, err error) {
	if k.phase != serving || k.lost {
		return
	}
	k.lost = true
	k.line.unserve(k)
	t.timers.set(alarm{ticket: k, at: Never})
	for h := k.members.front; h != nil; h = h.next {
		t.loseHold(h, err)
	}
}

func (l *line) unserve(k *ticket) {
	l.serving--
	if l.turn == k {
		l.turn = nil
	}
	if l.newest == k {
		l.newest = nil
	}
}

// retire starts to take k out of Redis.
func (t *Table) retire(k *ticket) {
	if k.phase == pending {
		k.line.unpend(k)
	} else if !k.lost {
		k.line.unserve(k)
	}
	k.phase, k.failures, k.due = retiring, 0, t.now
	if !k.maybe && !k.acquiring {
		t.forget(k)
		return
	}
	// A release may overtake a renewal, but it waits for the acquire.
	k.awaiting = k.awaiting && k.acquiring
	t.tend(k)
}

func (t *Table) forget(k *ticket) {
	t.settle(k, nil, nil)
	l, last := k.line, len(k.line.tickets)-1
	l.tickets[k.place], l.tickets[last].place = l.tickets[last], k.place
	l.tickets[last], l.tickets = nil, l.tickets[:last]
	k.phase = forgotten
	t.timers.set(alarm{ticket: k, at: Never})
}

// await makes h, which is Leaving, wait for the release of k.
func (t *Table) await(h *Hold, k *ticket, until time.Duration) {
	if k.leaver = h; h.ticket == nil {
		h.ticket = k
	}
	t.timers.set(alarm{hold: h, at: until})
}

// settle lets go the caller that waits for k's release. lost is a loss that
// the release has found; trouble is why the release is not done.
func (t *Table) settle(k *ticket, lost, trouble error) {
	if h := k.leaver; h != nil {
		k.leaver = nil
		if h.Trace != nil && trouble != nil && h.fence != 0 {
			h.Trace.ReleaseErr = trouble
		}
		t.end(h, lost)
	}
}
