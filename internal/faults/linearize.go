package faults

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// step is one operation on a register.
type step struct {
	call          *Call // nil for a wipe
	blind         bool  // it applies whatever the register holds
	saw, replaced int64
	leaves        int64
}

// register accepts a read-modify-write only if nothing came between its halves.
var register = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		s := input.(step)
		return s.blind || state == s.saw && state == s.replaced, s.leaves
	},
}

// linearizable checks the accesses to one register.
func linearizable(calls []*Call, wipes []Span) error {
	ops := operations(calls)
	for _, wipe := range wipes {
		ops = append(ops, operation(step{blind: true}, wipe))
	}
	slices.SortFunc(ops, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
	for _, piece := range pieces(ops) {
		result, info := porcupine.CheckOperationsVerbose(register, piece, time.Minute)
		switch result {
		case porcupine.Illegal:
			return fmt.Errorf("%w; it goes wrong among:%s", ErrStaleWrite, list(suspects(piece, info)...))
		case porcupine.Unknown:
			return fmt.Errorf("porcupine gave up on %d operations", len(piece))
		}
	}
	return nil
}

// operations settles the writes of unknown outcome. Values are unique, so such
// a write took effect if a later write read or replaced its value. Otherwise it
// is left out, as are refused writes: if one did happen, its value is unexplained.
func operations(calls []*Call) []porcupine.Operation {
	unknown := map[int64]*Call{}
	for _, c := range calls {
		if c.Outcome == Unknown {
			unknown[c.ID] = c
		}
	}

	var ops []porcupine.Operation
	provedBy := map[int64]Instant{}
	for _, c := range calls {
		if c.Outcome != Written {
			continue
		}
		s := step{call: c, saw: c.Saw, replaced: c.Replaced, leaves: c.ID}
		for _, value := range []int64{c.Saw, c.Replaced} {
			for w := unknown[value]; w != nil; w = unknown[w.Saw] {
				if at, ok := provedBy[w.ID]; !ok || c.Access.To < at {
					provedBy[w.ID] = c.Access.To
				}
				// A failover may undo an unconfirmed write after c has read it.
				// c's own write then carries it, and no update is lost.
				if value == c.Saw && w.Saw == c.Replaced {
					s.replaced = c.Saw
				}
			}
		}
		ops = append(ops, operation(s, c.Access))
	}

	for _, c := range calls {
		at, proved := provedBy[c.ID]
		_, sawProved := provedBy[c.Saw]
		switch {
		case proved:
			ops = append(ops, operation(step{call: c, saw: c.Saw, replaced: c.Saw, leaves: c.ID}, Span{c.Access.From, at}))
		case c.Outcome == Read && (unknown[c.Saw] == nil || sawProved):
			ops = append(ops, operation(step{call: c, saw: c.Saw, replaced: c.Saw, leaves: c.Saw}, c.Access))
		}
	}
	return ops
}

func operation(s step, during Span) porcupine.Operation {
	return porcupine.Operation{Input: s, Call: int64(during.From), Return: int64(during.To)}
}

// pieces cuts a sorted history, since porcupine's memory grows with the square
// of its length. It cuts at operations that overlap no other: every order
// passes through these, and the next piece starts from what they leave.
func pieces(ops []porcupine.Operation) [][]porcupine.Operation {
	const size = 500
	var (
		all       [][]porcupine.Operation
		piece     []porcupine.Operation
		busyUntil int64
	)
	for i, op := range ops {
		piece = append(piece, op)
		alone := busyUntil < op.Call && i+1 < len(ops) && op.Return < ops[i+1].Call
		busyUntil = max(busyUntil, op.Return)
		if alone && len(piece) >= size {
			start := op.Input.(step)
			start.blind = true
			op.Input = start
			all, piece = append(all, piece), []porcupine.Operation{op}
		}
	}
	return append(all, piece)
}

// suspects returns the calls around the end of the longest valid order.
func suspects(piece []porcupine.Operation, info porcupine.LinearizationInfo) []*Call {
	valid := 0
	for _, order := range info.PartialLinearizations()[0] {
		valid = max(valid, len(order))
	}
	var calls []*Call
	for _, op := range piece[max(valid-3, 0):min(valid+3, len(piece))] {
		if c := op.Input.(step).call; c != nil {
			calls = append(calls, c)
		}
	}
	return calls
}
