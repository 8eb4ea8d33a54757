package turn

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// A world drives a Table with random calls, and a server that answers late, out
// of order, or not at all.
type world struct {
	*bench
	random *rand.Rand
	holds  []*Hold
	sent   []proto.Op // not yet applied
	served []proto.Op // applied, and not yet answered
	queue  []proto.Op // the server's tickets, of one key
}

func (w *world) pick(n int) int { return w.random.IntN(n) }

func (w *world) apply(op *proto.Op) {
	i := slices.IndexFunc(w.queue, func(q proto.Op) bool { return q.Token == op.Token })
	switch {
	case op.Verb == proto.Acquire && i >= 0:
		w.t.Fatal("a token was stored twice")
	case op.Verb == proto.Acquire:
		i, w.queue = len(w.queue), append(w.queue, *op)
	case i < 0:
		op.Status = proto.Gone
		return
	case op.Verb == proto.Release:
		op.Status, w.queue = proto.Done, slices.Delete(w.queue, i, i+1)
		return
	}
	op.Status, op.Slot, op.Fence, op.Wake = proto.Held, 1, 1, -1
	for n, ahead := range w.queue[:i] {
		if !admits(op.Limit, n+1, ahead.Limit) {
			op.Status = proto.Queued
		}
	}
	if op.Status == proto.Queued && op.Flags&proto.Try != 0 {
		op.Status, w.queue = proto.Refused, w.queue[:i]
	}
}

func take(ops *[]proto.Op, i int) proto.Op {
	op := (*ops)[i]
	*ops = slices.Delete(*ops, i, i+1)
	return op
}

// network moves one request or reply.
func (w *world) network(faulty bool) {
	if len(w.sent) > 0 && w.pick(2) == 0 {
		op := take(&w.sent, w.pick(len(w.sent)))
		if op.Status, op.Err = proto.Rejected, errors.New("refused"); !faulty || w.pick(10) > 0 {
			op.Err = nil
			w.apply(&op)
		}
		w.served = append(w.served, op)
	} else if len(w.served) > 0 {
		op := take(&w.served, w.pick(len(w.served)))
		if faulty && w.pick(10) == 0 {
			op.Status, op.Err = proto.Unknown, errors.New("cut")
		}
		w.Reply(&op)
	}
}

func (w *world) call() {
	waits := []time.Duration{0, time.Millisecond, time.Second, Never - w.now}
	h := &Hold{Key: "k", Class: &proto.Class{TTL: time.Duration(1+w.pick(2)) * time.Second, Limit: []int32{1, 1, 1, 0, 3}[w.pick(5)]}}
	h.Deadline, h.Bound = w.now+waits[w.pick(4)], w.now+waits[2+w.pick(2)]
	h.Bound = max(h.Bound, h.Deadline)
	if len(w.holds) > 0 && w.pick(4) == 0 {
		if p := w.holds[w.pick(len(w.holds))]; p.fence != 0 {
			h.Parent = p
		}
	}
	w.holds = append(w.holds, h)
	w.Enter(h)
}

func (w *world) step(faulty bool) {
	switch n := w.pick(20); {
	case n < 3 && faulty:
		w.call()
	case n < 7 && len(w.holds) > 0:
		switch h := w.holds[w.pick(len(w.holds))]; w.pick(8) {
		case 0:
			w.Abandon(h)
		case 1:
			if h.limit.Load() == 0 {
				w.Limit(h, time.Millisecond)
			}
		default:
			w.Leave(h, true)
		}
	case n == 7:
		w.Tick(w.now + time.Millisecond<<w.pick(9))
	case n == 8 && faulty && len(w.queue) > 0:
		w.Push(proto.Push{Kind: []proto.PushKind{proto.PushNudge, proto.PushRevoke}[w.pick(2)], Key: "k", Token: w.queue[0].Token})
	case n == 9 && faulty:
		w.Listening(w.pick(2) == 0)
	default:
		w.network(faulty)
	}
	w.Tick(0)
	w.sent, w.Ops, w.Changed = append(w.sent, w.Ops...), nil, nil
	w.holds = slices.DeleteFunc(w.holds, func(h *Hold) bool { return h.State() == Ended })

	inside, limit := 0, int32(0)
	for _, h := range w.holds {
		if h.State() == Waiting && w.now >= h.Bound {
			w.t.Fatal("a caller waits past its bound")
		}
		if h.State() == Holding && h.Parent == nil {
			if !admits(h.Class.Limit, inside, limit) || h.Overrun(w.now) {
				w.t.Fatalf("limit %d holds beside %d of limit %d, or past its lease", h.Class.Limit, inside, limit)
			}
			inside, limit = inside+1, h.Class.Limit
		}
	}
}

func TestRandomEventsKeepExclusionAndLeaveNothing(t *testing.T) {
	for seed := range uint64(300) {
		w := &world{bench: newBench(t), random: rand.New(rand.NewPCG(seed, 0))}
		for range 1000 {
			w.step(true)
		}
		for steps := 0; len(w.lines) > 0; steps++ {
			if w.step(false); steps > 100_000 {
				t.Fatalf("seed %d: %d callers and %d tickets are left", seed, len(w.holds), len(w.lines["k"].tickets))
			}
		}
		if len(w.holds)+len(w.timers) > 0 {
			t.Fatalf("seed %d: %d callers and %d alarms are left", seed, len(w.holds), len(w.timers))
		}
	}
}
