package store

import (
	"errors"
	"fmt"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// splitWait is how long a split vote waits for the servers that have not answered.
const splitWait = 20 * time.Millisecond

// A ballot is one ticket's standing on each server of a quorum.
type ballot struct {
	legs    []leg
	acquire *round
	release *proto.Op // set once the ticket is to go; late grants are sent this
}

type leg struct {
	slot      int32
	present   bool // the server has it, or may have
	sole      bool
	voted     bool // it granted the first acquire
	acquiring bool
	// A restored ticket has no vote until the others have shown, after it was
	// restored, that the lock was held all along.
	unproven bool
}

// A round is one Op of the state machine, put to every server.
//
// An acquire takes two steps. The first collects a majority of grants, each
// with its server's fence. The second lifts a majority's counters above the
// highest of those, so that any later majority includes one that knows it.
type round struct {
	op     proto.Op
	ballot *ballot
	began  time.Time

	granted, yes, no, failed int
	open                     int   // requests in flight
	fence                    int64 // chosen; 0 during the first step
	proves                   []int // the legs that were unproven when it began
	restored                 []bool
	refusal                  proto.Op // a typical "no"
	err                      error
	split, decided, won      bool
}

func (*round) OpRef() {}

func (q *Quorum) start(op proto.Op) {
	if op.Verb == proto.Tell {
		for i := range q.out {
			q.out[i] = append(q.out[i], op)
		}
		return
	}
	b := q.ballots[op.Token]
	if b == nil {
		b = &ballot{legs: make([]leg, len(q.stores))}
		for i := range b.legs {
			b.legs[i].present = op.Verb != proto.Acquire // a release that is being tried again
		}
	}
	op.Flags &^= proto.Sole
	r := &round{op: op, ballot: b, began: time.Now()}
	switch op.Verb {
	case proto.Acquire:
		q.ballots[op.Token], b.acquire = b, r
	case proto.Release:
		delete(q.ballots, op.Token)
		b.release = &r.op
		if b.acquire != nil {
			q.decide(b.acquire, proto.Rejected, errors.New("no majority answered in time"))
		}
	default:
	}
	for i, l := range b.legs {
		switch {
		case op.Verb == proto.Renew && l.unproven && l.present:
			r.no, r.proves = r.no+1, append(r.proves, i)
		case op.Verb == proto.Acquire || l.present && !l.acquiring:
			q.send(r, i, op)
		case l.acquiring:
			r.failed++
		default:
			r.no++
		}
	}
	q.tally(r)
}

func (q *Quorum) send(r *round, i int, op proto.Op) {
	l := &r.ballot.legs[i]
	if op.Verb == proto.Acquire {
		l.acquiring, op.Flags = true, op.Flags|proto.Try
	}
	if l.sole && op.MinHold == 0 {
		op.Flags |= proto.Sole
	}
	op.Slot, op.Ref = l.slot, r
	r.open++
	q.out[i] = append(q.out[i], op)
}

// count takes one server's reply.
func (q *Quorum) count(r *round, i int, op *proto.Op) {
	b := r.ballot
	l := &b.legs[i]
	r.open--
	held := op.Status == proto.Held
	switch {
	case op.Verb == proto.Acquire:
		*l = leg{slot: op.Slot, present: held || op.Status == proto.Unknown, sole: op.Flags&proto.Sole != 0}
		if l.present && b.release != nil {
			q.send(&round{ballot: b, decided: true}, i, *b.release)
		}
	case op.Status == proto.Gone:
		*l = leg{}
	case held:
		l.slot, l.sole = op.Slot, op.Flags&proto.Sole != 0
	}

	switch {
	case op.Verb == proto.Acquire && r.op.Verb != proto.Acquire: // a restoration
		if l.unproven = true; held && b.release == nil {
			check := r.op
			check.Ref = nil // the state machine did not ask
			q.start(check)
		}
	case op.Err != nil:
		if r.failed++; r.err == nil || proto.IsUnfit(op.Err) {
			r.err = op.Err
		}
	case held && op.Verb == proto.Acquire:
		q.raise(r, i, op.Fence)
	case held, op.Status == proto.Done:
		r.yes++
	default:
		if r.no++; r.refusal.Status != proto.Revoked {
			r.refusal = *op
		}
	}
	q.tally(r)
	if r.won && r.op.Verb == proto.Renew && b.release == nil {
		q.restore(r)
	}
}

// raise counts a grant, and starts the second step on those that have granted.
func (q *Quorum) raise(r *round, granter int, fence int64) {
	r.ballot.legs[granter].voted = true
	if r.granted++; r.granted <= q.majority {
		r.op.Fence = max(r.op.Fence, fence)
	}
	if r.granted < q.majority || r.ballot.release != nil {
		return
	}
	// A server that grants late may know of a later holder than the fence allows for.
	if fence > r.op.Fence {
		r.failed++
		return
	}
	op := r.op
	op.Verb, op.Flags, op.Callers, r.fence = proto.Raise, proto.Granted, 1, op.Fence
	for i, l := range r.ballot.legs {
		if i == granter || r.granted == q.majority && l.voted {
			q.send(r, i, op)
		}
	}
}

// restore puts the ticket back on servers that lack it.
func (q *Quorum) restore(r *round) {
	for i, l := range r.ballot.legs {
		if l.present || l.acquiring || r.restored != nil && r.restored[i] {
			continue
		}
		if r.restored == nil {
			r.restored = make([]bool, len(q.stores))
		}
		op := r.op
		op.Verb, op.Flags, op.Block, r.restored[i] = proto.Acquire, proto.Granted, 1, true
		q.send(r, i, op)
	}
}

// tally decides r if the votes allow it.
func (q *Quorum) tally(r *round) {
	spare := len(q.stores) - q.majority
	switch verb := r.op.Verb; {
	case r.decided:
	case r.refusal.Status == proto.Revoked && verb != proto.Acquire:
		q.decide(r, proto.Revoked, nil)
	case r.yes >= q.majority && verb == proto.Release:
		q.decide(r, proto.Done, nil)
	case r.yes >= q.majority:
		q.decide(r, proto.Held, nil)
	case verb == proto.Acquire:
		q.tallyAcquire(r, spare)
	case r.no > spare && (verb == proto.Renew || r.open == 0):
		q.decide(r, proto.Gone, nil)
	case r.open > 0:
	case verb == proto.Release && r.failed <= spare:
		q.decide(r, proto.Done, nil)
	default:
		q.decide(r, proto.Unknown, q.noMajority(r))
	}
}

func (q *Quorum) tallyAcquire(r *round, spare int) {
	switch {
	case r.failed > spare:
		q.decide(r, proto.Rejected, q.noMajority(r))
	case r.no+r.failed > spare && (r.no > spare || r.granted+r.no >= q.majority || r.open == 0):
		q.decide(r, proto.Refused, nil)
	case r.no > 0 && r.fence == 0 && r.granted+r.no >= q.majority && !r.split:
		r.split = true
		time.AfterFunc(splitWait+time.Since(r.began), func() {
			q.mu.Lock()
			defer q.flush()
			if r.fence == 0 {
				q.decide(r, proto.Refused, nil)
			}
		})
	}
}

func (q *Quorum) noMajority(r *round) error {
	switch {
	case r.err == nil:
		return errors.New("no majority answered")
	case proto.IsUnfit(r.err) && r.op.Verb == proto.Acquire:
		return fmt.Errorf("no majority: %w", r.err)
	}
	return fmt.Errorf("no majority: %v", r.err) //nolint:errorlint // one unfit server is no reason to give up
}

// decide answers the state machine, once.
func (q *Quorum) decide(r *round, status proto.Status, err error) {
	if r.decided {
		return
	}
	b, reply := r.ballot, r.op
	if reply.Verb == proto.Acquire {
		if dup := q.distinct(); dup != nil {
			status, err = proto.Rejected, dup
		}
		if s := r.refusal.Status; status == proto.Refused && (s == proto.Foreign || s == proto.WrongType) {
			status = s
		}
		if status != proto.Held && b.release == nil {
			q.withdraw(r)
		}
	}
	if r.decided, r.won = true, status == proto.Held; r.won {
		for _, i := range r.proves {
			b.legs[i].unproven = false
		}
	}
	reply.Status, reply.Err = status, err
	reply.Count, reply.Wake, reply.Holder = r.refusal.Count, r.refusal.Wake, r.refusal.Holder
	q.replies = append(q.replies, reply)
}

// withdraw gives back what a failed acquire took.
func (q *Quorum) withdraw(r *round) {
	b := r.ballot
	delete(q.ballots, r.op.Token)
	b.release = &proto.Op{Params: proto.Params{Verb: proto.Release}, Key: r.op.Key, Token: r.op.Token}
	for i, l := range b.legs {
		if l.present {
			q.send(&round{ballot: b, decided: true}, i, *b.release)
		}
	}
}
