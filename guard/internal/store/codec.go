package store

import (
	"encoding/hex"
	"errors"
	"strconv"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// A secret is an argument that holds a token. It prints as "?", so that a
// hook which logs or traces commands cannot leak it.
type secret []byte

func (s *secret) MarshalBinary() ([]byte, error) { return *s, nil }
func (*secret) String() string                   { return "?" }

const tokenLen = 36

// appendToken is uuid's String without its allocation.
func appendToken(text []byte, t proto.Token) []byte {
	for _, part := range [...][]byte{t[:4], t[4:6], t[6:8], t[8:10]} {
		text = append(hex.AppendEncode(text, part), '-')
	}
	return hex.AppendEncode(text, t[10:])
}

func millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

// A preamble is the arguments that follow from a call's Params.
type preamble struct {
	proto.Params
	args [5]any
}

// short reports whether the script tries the short form first.
func short(p proto.Params) bool {
	return p.Flags&proto.Sole != 0 || p.Verb == proto.Acquire && p.MinHold == 0 && p.Callers == 1
}

// preamble keeps the last of each verb, since most calls are like the one before.
func (s *Store) preamble(p proto.Params) *preamble {
	if last := s.preambles[p.Verb].Load(); last != nil && last.Params == p {
		return last
	}
	pre, verbs := &preamble{Params: p}, "arxft"
	if short(p) {
		verbs = "ARXF"
	}
	var who string
	if p.Verb == proto.Acquire || p.Flags&proto.Curious != 0 {
		limit := strconv.Itoa(int(p.Limit))
		who = "      "[len(limit):] + limit + " " + s.identity
	}
	rest := make([]byte, 0, 64)
	rest = append(strconv.AppendInt(rest, millis(p.MinHold), 10), ' ')
	rest = append(strconv.AppendInt(rest, int64(p.Callers), 10), ' ')
	for bit, letter := range []byte("tgq") {
		if p.Flags&(1<<bit) != 0 {
			rest = append(rest, letter)
		}
	}
	pre.args = [5]any{verbs[p.Verb : p.Verb+1], millis(p.TTL), int(p.Block), who, string(rest) + " " + s.channels}
	s.preambles[p.Verb].Store(pre)
	return pre
}

// encode fills in g's Call; lock.lua describes the arguments.
func (s *Store) encode(g *group) {
	p, n := g.ops[0].Params, len(g.ops)
	g.Key, g.Args = g.ops[0].Key, make([]any, 3, 2*n+9)
	g.Ack = p.Verb != proto.Release && p.Verb != proto.Tell
	if g.Ack && p.Flags&proto.Granted == 0 {
		g.Grants, g.Stores = p.TTL, p.Verb == proto.Acquire
	}
	if !g.spread {
		s.appendKeys(g)
	}
	g.Args[2] = len(g.Args) - 3
	g.Args = append(g.Args, s.preamble(p).args[:]...)

	tickets, text := make([]secret, n), make([]byte, 0, n*tokenLen)
	for i, op := range g.ops {
		start := len(text)
		text = append(appendToken(text, op.Token), op.Note...)
		if p.Verb == proto.Raise || !short(p) && p.Verb != proto.Acquire {
			text = strconv.AppendInt(append(text, ' '), int64(op.Slot), 10)
			text = strconv.AppendInt(append(text, ' '), op.Fence, 10)
		}
		tickets[i] = text[start:]
		g.Args = append(g.Args, &tickets[i])
	}
	if g.spread {
		s.appendKeys(g)
	}
}

func (s *Store) appendKeys(g *group) {
	for _, op := range g.ops {
		g.Args = append(g.Args, op.Key)
	}
	if verb := g.ops[0].Verb; verb != proto.Acquire && verb != proto.Raise {
		return
	}
	for _, op := range g.ops {
		if g.Args = append(g.Args, s.counterFor(op.Key)); !g.spread {
			return
		}
	}
}

var errReply = errors.New("the lock script gave an unexpected reply")

// field returns value i of a script's reply, or the zero value.
func field[T int64 | string](row []any, i int) (v T) {
	if i < len(row) {
		v, _ = row[i].(T)
	}
	return v
}

// decode writes the reply into g's Ops, and returns those to send again alone.
func (g *group) decode() (again []*proto.Op) {
	// One key that the ACL denies must not fail the others.
	if g.Forbidden() && len(g.ops) > 1 || g.spread && g.Denied() {
		return g.ops
	}
	rows, _ := g.Reply.([]any)
	fence, ok := g.Reply.(int64)
	if g.spread && len(rows) == 2 {
		indexes, _ := rows[1].([]any)
		for i := range indexes {
			again = append(again, g.ops[field[int64](indexes, i)-1])
		}
		rows = rows[:1]
	}
	if len(rows)%7 == 1 {
		fence, rows, ok = field[int64](rows, 0), rows[1:], true
	}
	status := proto.Held
	switch {
	case g.Rejected:
		status = proto.Rejected
	case !ok:
		if status = proto.Unknown; g.Err == nil {
			g.Err = errReply
		}
	case g.ops[0].Verb == proto.Release:
		status = proto.Done
	}
	skip := again
	for _, op := range g.ops {
		if len(skip) > 0 && op == skip[0] {
			skip = skip[1:]
		} else if op.Status, op.Err = status, g.Err; status == proto.Held {
			op.Slot, op.Fence, op.Flags = 1, fence, op.Flags|proto.Sole
		}
	}
	for ; ok && len(rows) > 0; rows = rows[7:] {
		op := g.ops[field[int64](rows, 0)-1]
		op.Status, op.Flags = proto.Status(field[int64](rows, 1)), op.Flags&^proto.Sole
		op.Slot, op.Fence, op.Count = int32(field[int64](rows, 2)), field[int64](rows, 3), int32(field[int64](rows, 4))
		op.Wake, op.Holder = time.Duration(min(field[int64](rows, 5), 1e9))*time.Millisecond, field[string](rows, 6)
	}
	return again
}
