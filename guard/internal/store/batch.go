package store

import (
	"sync"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/transport"
)

// A group is the Ops that go in one script call.
type group struct {
	transport.Call
	ops    []*proto.Op
	spread bool // over several slots of a cluster
}

// A packing is how Ops may share a call.
type packing uint8

const (
	together packing = iota
	across           // slots, for the short form alone
	alone
)

// minSpread is the fewest Ops that are worth the chance of being handed back.
const minSpread = 4

// A workspace is the slices that one batch needs.
type workspace struct {
	ops    []*proto.Op
	groups []group
	calls  []*transport.Call
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// batch sends ops to n, and passes on the replies.
func (s *Store) batch(n *transport.Node, ops []proto.Op, brief bool) {
	if n == nil {
		s.route(ops)
		return
	}
	// Declared keys cannot share a call in a cluster, even those of one slot:
	// that is refused while the slot migrates.
	pack := together
	if s.net.IsCluster() && n.InCluster() {
		pack = across
	} else if s.net.IsCluster() {
		pack = alone
	}
	s.run(n, ops, pack, brief)
	s.sink.Replies(ops)
}

// run sends ops to n, and writes the replies into them.
func (s *Store) run(n *transport.Node, ops []proto.Op, pack packing, brief bool) {
	w, _ := workspaces.Get().(*workspace)
	w.split(ops, pack)
	for i := range w.groups {
		s.encode(&w.groups[i])
		w.calls = append(w.calls, &w.groups[i].Call)
	}
	s.net.Run(n, w.calls, brief)
	var again []*proto.Op
	for i := range w.groups {
		again = append(again, w.groups[i].decode()...)
	}
	if again != nil {
		s.runEach(n, again, brief)
	}
	clear(w.groups)
	w.ops, w.groups, w.calls = w.ops[:0], w.groups[:0], w.calls[:0]
	workspaces.Put(w)
}

// runEach sends some of a batch again, one Op to a call.
func (s *Store) runEach(n *transport.Node, group []*proto.Op, brief bool) {
	ops := make([]proto.Op, len(group))
	for i, op := range group {
		ops[i] = *op
	}
	s.run(n, ops, alone, brief)
	for i, op := range group {
		*op = ops[i]
	}
}

// split groups ops by their Params. Releases go first, since they may make room
// for the rest.
func (w *workspace) split(ops []proto.Op, pack packing) {
	for _, releases := range []bool{true, false} {
		for i := range ops {
			if (ops[i].Verb == proto.Release) == releases {
				w.ops = append(w.ops, &ops[i])
			}
		}
	}
	for rest := w.ops; len(rest) > 0; {
		n, spread := 1, pack == across && short(rest[0].Params)
		for i := 1; i < len(rest) && (pack == together || spread); i++ {
			if rest[i].Params == rest[0].Params {
				rest[n], rest[i] = rest[i], rest[n]
				n++
			}
		}
		if spread && n < minSpread {
			n, spread = 1, false
		}
		w.groups, rest = append(w.groups, group{ops: rest[:n], spread: spread}), rest[n:]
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
			s.net.Submit(ops[i:i+1], false)
		} else {
			ops[i].Status, ops[i].Err = proto.Rejected, err
			s.sink.Replies(ops[i : i+1])
		}
	}
}
