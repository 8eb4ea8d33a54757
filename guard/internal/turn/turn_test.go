package turn

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

var exclusive = proto.Class{TTL: 10 * time.Second, Limit: 1}

// A bench drives a Table by hand.
type bench struct {
	*Table
	t *testing.T
}

func newBench(t *testing.T) *bench {
	n := 0
	return &bench{New(10_000, func() (token proto.Token) {
		n++
		copy(token[:], fmt.Sprint(n))
		return token
	}), t}
}

func (b *bench) enter(class proto.Class) *Hold {
	h := &Hold{Key: "k", Class: &class, Deadline: Never, Bound: Never}
	b.Enter(h)
	return h
}

// sent checks the verbs of the requests made since it was last called.
func (b *bench) sent(verbs ...proto.Verb) []proto.Op {
	b.t.Helper()
	b.Tick(0)
	ops := b.Ops
	b.Ops = nil
	var got []proto.Verb
	for _, op := range ops {
		got = append(got, op.Verb)
	}
	if !slices.Equal(got, verbs) {
		b.t.Fatalf("sent verbs %v, want %v", got, verbs)
	}
	return ops
}

func (b *bench) answer(op proto.Op, status proto.Status) {
	op.Status, op.Slot, op.Fence, op.Wake = status, 1, 1000, -1
	b.Reply(&op)
}

func (b *bench) want(h *Hold, state State) {
	b.t.Helper()
	if h.State() != state {
		b.t.Fatalf("state %d (%v), want %d", h.State(), h.err, state)
	}
}

// turn starts a turn for callers of these classes.
func (b *bench) turn(classes ...proto.Class) (holds []*Hold) {
	b.t.Helper()
	for _, class := range classes {
		holds = append(holds, b.enter(class))
	}
	b.answer(b.sent(proto.Acquire)[0], proto.Refused) // it was sent for the first alone
	b.Tick(b.Next())
	b.answer(b.sent(proto.Acquire)[0], proto.Held)
	b.want(holds[0], Holding)
	return holds
}

func TestATurnNeedsNoRoundTrips(t *testing.T) {
	b := newBench(t)
	holds := b.turn(exclusive, exclusive, exclusive)
	for i, h := range holds {
		b.sent()
		if b.want(h, Holding); h.Fence() != 1000+int64(i) {
			t.Errorf("fence %d", h.Fence())
		}
		b.Leave(h, true)
	}
	b.want(holds[2], Leaving)
	b.answer(b.sent(proto.Release)[0], proto.Done)
	b.want(holds[2], Ended)
	if len(b.lines) != 0 || len(b.timers) != 0 {
		t.Errorf("%d lines and %d timers are left", len(b.lines), len(b.timers))
	}
}

func TestWhatEndsATurn(t *testing.T) {
	other := func(change func(*proto.Class)) proto.Class {
		class := exclusive
		change(&class)
		return class
	}
	kept := other(func(c *proto.Class) { c.MinHold = time.Second })
	for name, c := range map[string]struct {
		first, second proto.Class
		during        func(*bench, *Hold)
	}{
		"another TTL":        {exclusive, other(func(c *proto.Class) { c.TTL *= 2 }), nil},
		"a reader":           {exclusive, other(func(c *proto.Class) { c.Limit = 0 }), nil},
		"a minimum hold":     {kept, kept, nil},
		"its time":           {exclusive, exclusive, func(b *bench, _ *Hold) { b.Tick(b.now + turnTime) }},
		"a loss":             {exclusive, exclusive, func(b *bench, h *Hold) { b.Push(proto.Push{Kind: proto.PushRevoke, Key: "k", Token: h.ticket.token}) }},
		"a commit in flight": {exclusive, exclusive, func(b *bench, h *Hold) { _, _ = b.BeginCommit(h) }},
		"an unknown commit":  {exclusive, exclusive, func(b *bench, h *Hold) { _, _ = b.BeginCommit(h); b.EndCommit(h, proto.ErrOutcomeUnknown) }},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			holds := b.turn(c.first, c.second)
			if c.during != nil {
				c.during(b, holds[0])
			}
			b.Leave(holds[0], true)
			b.want(holds[1], Waiting)
			if len(b.Ops) != 2 || b.Ops[0].Token == b.Ops[1].Token {
				t.Errorf("want a release and a new ticket, got %+v", b.Ops)
			}
		})
	}
}

func TestLaterArrivalsDoNotLengthenATurn(t *testing.T) {
	b := newBench(t)
	holds := append(b.turn(exclusive, exclusive), b.enter(exclusive))
	b.Leave(holds[0], true)
	b.Leave(holds[1], true)
	b.want(holds[2], Waiting)
}

func TestFencesAreReservedOnlyAsTheyAreUsed(t *testing.T) {
	b := newBench(t)
	var holds []*Hold
	for range 1000 {
		holds = append(holds, b.enter(exclusive))
	}
	// Each caller is slow, so each turn serves one.
	for _, h := range holds[:20] {
		ops := b.Ops
		b.Ops = nil
		for _, op := range ops {
			if op.Block > 8 {
				t.Fatalf("reserved %d fences", op.Block)
			}
			b.answer(op, map[proto.Verb]proto.Status{proto.Acquire: proto.Held, proto.Release: proto.Done}[op.Verb])
		}
		b.want(h, Holding)
		b.Tick(b.now + turnTime)
		b.Leave(h, true)
	}
}

func TestValidityCountsFromTheRequest(t *testing.T) {
	b := newBench(t)
	h := b.enter(exclusive)
	op := b.sent(proto.Acquire)[0]
	b.Tick(200 * time.Millisecond)
	b.answer(op, proto.Held)
	if h.Overrun(9*time.Second) || !h.Overrun(exclusive.TTL-500*time.Millisecond) {
		t.Error("Overrun must follow the clock, with no Tick")
	}
	b.Tick(4 * time.Second)
	late := b.sent(proto.Renew)[0]
	b.Tick(exclusive.TTL)
	b.answer(late, proto.Held)
	if b.want(h, Lost); !errors.Is(h.Err(), proto.ErrLost) || !h.Overrun(b.now) {
		t.Error("a late renewal brought the lease back")
	}
}

func TestPushCountsOnlyWithAnAcknowledgedTicket(t *testing.T) {
	b := newBench(t)
	h := b.enter(exclusive)
	op := b.sent(proto.Acquire)[0]
	b.Push(proto.Push{Kind: proto.PushGrant, Key: "k", Token: op.Token})
	op.Err = errors.New("0 of 1 replicas")
	b.answer(op, proto.Queued)
	b.want(h, Waiting)
	b.Tick(b.Next())
	b.answer(b.sent(proto.Renew)[0], proto.Held)
	b.want(h, Holding)
}

func TestGrantAfterAnExpiryMustBeConfirmed(t *testing.T) {
	b := newBench(t)
	h := b.enter(exclusive)
	op := b.sent(proto.Acquire)[0]
	b.answer(op, proto.Queued)
	b.Push(proto.Push{Kind: proto.PushNudge, Key: "k", Token: op.Token})
	b.want(h, Waiting)
	if renew := b.sent(proto.Renew)[0]; renew.Flags&proto.Granted != 0 {
		t.Error("it claimed the lock")
	}
}

func TestUnansweredAcquireIsReplacedAndCleanedUp(t *testing.T) {
	b := newBench(t)
	h := b.enter(exclusive)
	first := b.sent(proto.Acquire)[0]
	b.Tick(minPatience)
	b.answer(b.sent(proto.Release)[0], proto.Gone)
	b.Tick(b.Next())
	second := b.sent(proto.Acquire)[0]
	b.answer(first, proto.Held)
	b.want(h, Waiting)
	if release := b.sent(proto.Release)[0]; release.Token != first.Token || second.Token == first.Token {
		t.Error("the late grant must be released, and its token never used again")
	}
}
