package store

import (
	"fmt"
	"strings"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/transport"
)

// A Row is one ticket of a lock, or a foreign value.
type Row struct {
	State   byte // 'h' held, 'w' waiting, 'r' revoked, 'k' kept, 'x' foreign
	Note    string
	Host    string
	PID     int
	Since   time.Time
	Left    time.Duration // negative for no expiry
	Fence   int64
	Limit   int
	Callers int

	token string
}

// do runs a verb that is about a key and not a ticket.
func (s *Store) do(name, key string) (any, error) {
	n, err := s.net.Resolve(key)
	if err != nil {
		return nil, proto.Unavailable(err)
	}
	g := group{ops: []*proto.Op{{Key: key, Params: proto.Params{Verb: proto.Renew}}}}
	s.encode(&g)
	call := &g.Call
	call.Args[4], call.Ack = name, name == "v" // in the place of the verb
	if s.net.Run(n, []*transport.Call{call}, false); call.Err != nil {
		return nil, proto.Unavailable(call.Err)
	}
	return call.Reply, nil
}

// Ping reports whether the servers can grant locks now.
func (s *Store) Ping() error {
	if err := s.net.Check(); err != nil {
		return proto.Unavailable(err)
	}
	// INFO cannot tell whether this user may run the script and write.
	ops := []proto.Op{{Key: s.counter + ":ping", Params: proto.Params{
		Class: proto.Class{TTL: time.Millisecond}, Verb: proto.Acquire, Callers: 1, Block: 1, Flags: proto.Try,
	}}}
	op := &ops[0]
	n, err := s.net.Resolve(op.Key)
	for err == nil {
		// A replica that has just left is no reason to fail, only to wait.
		settling := n.Settling()
		if s.run(n, ops, alone, false); op.Err == nil || op.Status != proto.Held || !settling || proto.IsUnfit(op.Err) {
			err = op.Err
			break
		}
	}
	if err == nil {
		op.Verb = proto.Release
		s.run(n, ops, alone, false)
		err = op.Err
	}
	if err != nil {
		return proto.Unavailable(err)
	}
	return nil
}

// Inspect returns the holders of key, and then its waiters in order.
func (s *Store) Inspect(key string) ([]Row, error) {
	reply, err := s.do("i", key)
	if reply == int64(proto.WrongType) {
		return nil, proto.ErrWrongType
	}
	list, _ := reply.([]any)
	rows := make([]Row, len(list))
	for i := range list {
		r, _ := list[i].([]any)
		rows[i] = Row{
			State: (field[string](r, 0) + "x")[0], token: field[string](r, 1), Note: field[string](r, 2),
			Host: field[string](r, 3), PID: int(field[int64](r, 4)),
			Left:  time.Duration(field[int64](r, 6)) * time.Millisecond,
			Fence: field[int64](r, 7), Limit: int(field[int64](r, 8)), Callers: int(field[int64](r, 9)),
		}
		if since := field[int64](r, 5); since != 0 {
			rows[i].Since = time.UnixMilli(since)
		}
	}
	return rows, err
}

// Revoke refuses the renewals and commits of key's present holders.
func (s *Store) Revoke(key string) error {
	reply, err := s.do("v", key)
	row, _ := reply.([]any)
	switch proto.Status(field[int64](row, 2)) {
	case proto.WrongType:
		return proto.ErrWrongType
	case proto.Foreign:
		return fmt.Errorf("%w: the key has a foreign value, which Latchkey never changes", proto.ErrBusy)
	default:
	}
	// Holders in this Locker know before Revoke returns.
	for token := range strings.FieldsSeq(field[string](row, 7)) {
		s.message(string(proto.PushRevoke) + token + " " + key)
	}
	return err
}
