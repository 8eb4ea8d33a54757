package turn

import (
	"errors"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

var errSlow = errors.New("replies take most of a lease (see WithTTL)")

// Reply takes the answer to an Op. A late one is as true as a prompt one.
func (t *Table) Reply(op *proto.Op) {
	k, _ := op.Ref.(*ticket)
	if k == nil {
		return
	}
	if k.line.unanswered--; k.phase == forgotten {
		return
	}
	if took := t.now - op.Sent; op.Err == nil {
		t.rtt = max(took, t.rtt-(t.rtt-took)/8)
		t.nearest = min(took, t.nearest+t.nearest/4+250*time.Microsecond)
	}
	if op.Verb == proto.Acquire {
		k.acquiring, k.stored = false, op.Status == proto.Held || op.Status == proto.Queued
		k.maybe = k.stored || op.Status == proto.Unknown
		k.slot, k.fence = op.Slot, op.Fence
	}
	if k.phase == retiring {
		t.retiringReply(k, op)
	} else {
		t.liveReply(k, op)
	}
	t.advance(k.line)
}

func (t *Table) liveReply(k *ticket, op *proto.Op) {
	l, current := k.line, op.Sent == k.sent
	k.awaiting = k.awaiting && !current
	k.sole = op.Flags&proto.Sole != 0 && op.Status == proto.Held && (k.sole || op.Verb == proto.Acquire)

	switch {
	case op.Status == proto.Gone:
		t.drop(k, errGone)
	case op.Status == proto.Revoked:
		t.drop(k, errRevoked)
	case op.Err != nil:
		if current && !t.failed(k, op.Err) {
			return
		}
	case op.Status == proto.WrongType:
		t.refuseAll(l, proto.ErrWrongType)
	case op.Status == proto.WrongLimit:
		for range l.queue.run(l.queue.len) {
			t.refuse(l.queue.front, wrongLimit(k.class.Limit, op.Count))
		}
	default:
		t.answered(k, op)
	}
	switch {
	case k.phase == pending && !k.stored && k.busy == none:
		t.retire(k)
	case k.phase == serving:
		t.tend(k)
	case k.phase == pending:
		// It is sent again only after advance has seen whether anyone is left.
		t.wake(k, k.due)
	}
}

// answered takes a reply that says where k stands.
func (t *Table) answered(k *ticket, op *proto.Op) {
	l := k.line
	k.failures, k.granted = 0, k.granted || op.Status == proto.Held
	if k.stored && !k.lost {
		k.confirm(op.Sent)
	}
	k.due = k.renewal()
	if k.phase == pending {
		l.failures, l.err, l.retryAt = 0, nil, 0
		if !k.granted {
			t.turnedAway(k, op)
		} else if !k.fresh(t.now) {
			t.fail(l, errSlow)
		}
	}
	if k.again {
		k.due = t.now
	}
}

// turnedAway records what blocks k, and decides when to ask again.
func (t *Table) turnedAway(k *ticket, op *proto.Op) {
	l := k.line
	l.blocks++
	if op.Verb == proto.Acquire && k.busy == none {
		// Those who came before this reply did not know who else was there.
		l.ahead = max(max(op.Count, 1)-l.serving, 0)
		for h := l.queue.back; h != nil && !h.counted; h = h.prev {
			h.ahead, h.counted = h.ahead+l.ahead, true
		}
	}
	k.busy, k.busyAt = held, op.Sent
	if op.Status == proto.Foreign {
		if k.busy = foreign; op.Wake < 0 {
			k.busy = forever
		}
	}
	if op.Holder != "" {
		t.meet(l, op.Holder)
	}

	// Ask less often the longer it takes. Where grants are pushed this is only
	// a net for a lost message.
	age := t.now - l.queue.front.arrived
	pause := min(max(age/4, 2*time.Millisecond), 50*time.Millisecond)
	if t.pushed && k.stored {
		pause = min(max(age/2, 200*time.Millisecond), time.Second)
	}
	pause += pause * time.Duration(k.token[15]%16) / 32 // keeps Lockers out of step
	if l.curious {
		pause = min(pause, turnTime)
	}
	if op.Wake >= 0 {
		pause = min(pause, op.Wake+time.Millisecond)
	}
	if op.Flags&proto.Try != 0 && op.Status == proto.Refused || !k.stored && len(l.overdue) > 0 {
		pause = 0
	}
	if k.due = t.now + pause; k.stored {
		k.due = min(k.due, k.renewal())
	}
}

// drop handles a ticket that the server has lost or revoked. Waiters rejoin.
func (t *Table) drop(k *ticket, err error) {
	if k.phase == pending {
		t.retire(k)
	} else {
		t.lose(k, err)
	}
}

func (t *Table) retiringReply(k *ticket, op *proto.Op) {
	l := k.line
	switch {
	case op.Verb == proto.Renew:
		return
	case op.Verb == proto.Acquire:
		if op.Err != nil && l.err != nil {
			t.fail(l, op.Err) // it says more than the silence did
		}
		if !k.maybe {
			t.forget(k)
			return
		}
		k.awaiting, k.due, k.extended = false, t.now, t.now
	case op.Err != nil:
		if op.Sent != k.sent {
			return
		}
		if k.awaiting = false; !t.failed(k, op.Err) {
			return
		}
	case k.acquiring:
		k.awaiting, k.due = false, Never // once more when the acquire has landed
	default:
		var lost error
		if op.Status == proto.Revoked {
			lost = errRevoked
		} else if op.Status == proto.Gone && k.releases == 1 {
			lost = errGone // with more than one sent, another may have removed it
		}
		t.settle(k, lost, nil)
		t.forget(k)
		for _, next := range l.pending {
			if !t.pushed && next.busy != none {
				t.refresh(next, t.now)
			}
		}
		return
	}
	t.tend(k)
}

// Push takes a message from the script.
func (t *Table) Push(p proto.Push) {
	l := t.lines[p.Key]
	if l == nil {
		return
	}
	if p.Kind == proto.PushTell {
		t.meet(l, p.Note)
		return
	}
	k := l.find(p.Token)
	switch {
	case k == nil || k.phase == retiring:
	case p.Kind == proto.PushRevoke:
		t.drop(k, errRevoked)
	case p.Kind == proto.PushAsk:
		if h := k.members.front; h != nil && h.Trace.read() != "" {
			t.Ops = append(t.Ops, proto.Op{Params: proto.Params{Verb: proto.Tell}, Key: l.key, Token: k.token, Note: h.Trace.read() + p.Note})
		}
	case k.phase == pending:
		k.prev = p.Note
		// A minimum hold is stored by the renewal.
		if p.Kind == proto.PushGrant && k.class.MinHold == 0 {
			k.granted = true
		} else {
			t.refresh(k, t.now)
		}
	}
	t.advance(l)
}
