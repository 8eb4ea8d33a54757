package store

import (
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/transport"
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

// A group is the Ops that go in one script call.
type group struct {
	transport.Call
	ops []*proto.Op
}

// batch sends ops to n, and passes on the replies.
func (s *Store) batch(n *transport.Node, ops []proto.Op, brief bool) {
	if n == nil {
		s.route(ops)
		return
	}
	s.run(n, s.split(ops), brief)
	s.sink.Replies(ops)
}

func (s *Store) run(n *transport.Node, groups []group, brief bool) {
	calls := make([]*transport.Call, len(groups))
	for i := range groups {
		s.encode(&groups[i])
		calls[i] = &groups[i].Call
	}
	s.net.Run(n, calls, brief)
	var again []group
	for i := range groups {
		g := &groups[i]
		if !g.Forbidden() || len(g.ops) == 1 {
			g.decode()
			continue
		}
		// One key that the ACL denies must not fail the others.
		for j := range g.ops {
			again = append(again, group{ops: g.ops[j : j+1]})
		}
	}
	if again != nil {
		s.run(n, again, brief)
	}
}

// route finds the nodes of ops, and queues them there.
func (s *Store) route(ops []proto.Op) {
	var err error
	for i := range ops {
		if err == nil {
			_, err = s.net.Resolve(ops[i].Key)
		}
		if err == nil {
			s.net.Submit(ops[i : i+1])
		} else {
			ops[i].Status, ops[i].Err = proto.Rejected, err
			s.sink.Replies(ops[i : i+1])
		}
	}
}

// split groups ops by their Params. In a cluster each goes alone: a call with
// several keys is refused while their slot migrates.
func (s *Store) split(ops []proto.Op) []group {
	var groups []group
	all := make([]*proto.Op, len(ops))
	for i := range ops {
		all[i] = &ops[i]
	}
	// Releases go first, since they may make room for the rest.
	for _, releases := range []bool{true, false} {
		for len(all) > 0 {
			first := slices.IndexFunc(all, func(op *proto.Op) bool { return op.Verb == proto.Release || !releases })
			if first < 0 {
				break
			}
			all[0], all[first] = all[first], all[0]
			n := 1
			for i := 1; i < len(all) && !s.net.IsCluster(); i++ {
				if all[i].Params == all[0].Params {
					all[n], all[i] = all[i], all[n]
					n++
				}
			}
			groups, all = append(groups, group{ops: all[:n]}), all[n:]
		}
	}
	return groups
}

func millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

// verb returns the script's name for p, and whether it tries the short form.
func verb(p proto.Params) (name string, short bool) {
	short = p.Flags&proto.Sole != 0 || p.Verb == proto.Acquire && p.MinHold == 0 && p.Callers == 1
	if short {
		return "ARXF"[p.Verb : p.Verb+1], true
	}
	return "arxft"[p.Verb : p.Verb+1], false
}

// args starts the arguments of a call, up to its tickets.
func (s *Store) args(name string, p proto.Params, ops []*proto.Op) []any {
	args := make([]any, 3, 2*len(ops)+9)
	for _, op := range ops {
		args = append(args, op.Key)
	}
	if p.Verb == proto.Acquire || p.Verb == proto.Raise {
		args = append(args, s.counterFor(ops[0].Key))
	}
	args[2] = len(args) - 3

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
	return append(args, name, millis(p.TTL), int(p.Block), who, string(rest)+" "+s.channels)
}

func (s *Store) encode(g *group) {
	p := g.ops[0].Params
	name, short := verb(p)
	g.Key, g.Args = g.ops[0].Key, s.args(name, p, g.ops)
	g.Ack = p.Verb != proto.Release && p.Verb != proto.Tell
	if g.Ack && p.Flags&proto.Granted == 0 {
		g.Grants, g.Stores = p.TTL, p.Verb == proto.Acquire
	}
	tickets, text := make([]secret, len(g.ops)), make([]byte, 0, len(g.ops)*tokenLen)
	for i, op := range g.ops {
		start := len(text)
		text = append(appendToken(text, op.Token), op.Note...)
		if p.Verb == proto.Raise || !short && p.Verb != proto.Acquire {
			text = strconv.AppendInt(append(text, ' '), int64(op.Slot), 10)
			text = strconv.AppendInt(append(text, ' '), op.Fence, 10)
		}
		tickets[i] = text[start:]
		g.Args = append(g.Args, &tickets[i])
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

func (g *group) decode() {
	rows, _ := g.Reply.([]any)
	fence, ok := g.Reply.(int64)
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
	for _, op := range g.ops {
		if op.Status, op.Err = status, g.Err; status == proto.Held {
			op.Slot, op.Fence, op.Flags = 1, fence, op.Flags|proto.Sole
		}
	}
	for ; ok && len(rows) > 0; rows = rows[7:] {
		op := g.ops[field[int64](rows, 0)-1]
		op.Status, op.Flags = proto.Status(field[int64](rows, 1)), op.Flags&^proto.Sole
		op.Slot, op.Fence, op.Count = int32(field[int64](rows, 2)), field[int64](rows, 3), int32(field[int64](rows, 4))
		op.Wake, op.Holder = time.Duration(min(field[int64](rows, 5), 1e9))*time.Millisecond, field[string](rows, 6)
	}
}
