package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// A Quorum keeps each lock on a majority of independent servers. Tickets never
// queue there, since two servers could put them in different orders.
type Quorum struct {
	stores   []*Store
	majority int
	sink     proto.Sink
	errands  sync.WaitGroup // calls that each did not wait for

	mu      sync.Mutex
	ballots map[proto.Token]*ballot
	out     [][]proto.Op // by server, to send when mu is released
	replies []proto.Op   // likewise, for the sink
}

// NewQuorum returns a Quorum that reports to sink. It does no I/O.
func NewQuorum(clients []redis.UniversalClient, cfg Config, sink proto.Sink) *Quorum {
	q := &Quorum{majority: len(clients)/2 + 1, sink: sink, ballots: map[proto.Token]*ballot{}, out: make([][]proto.Op, len(clients))}
	inbox := newInbox()
	for i, client := range clients {
		q.stores = append(q.stores, newStore(client, cfg, inbox, member{q, i}))
	}
	return q
}

// A member is the sink of one server.
type member struct {
	q *Quorum
	i int
}

func (m member) Push(p proto.Push) { m.q.sink.Push(p) }

// Listening makes the tickets renew, which restores them on a restarted server.
func (m member) Listening(bool) { m.q.sink.Listening(false) }

func (m member) Replies(ops []proto.Op) {
	m.q.mu.Lock()
	defer m.q.flush()
	for i := range ops {
		if r, ok := ops[i].Ref.(*round); ok {
			m.q.count(r, m.i, &ops[i])
		}
	}
}

// Submit starts a round for each Op. It does not block, and never leaves the
// sending to the caller, who could not wait for several servers.
func (q *Quorum) Submit(ops []proto.Op, _ bool) (send func()) {
	q.mu.Lock()
	defer q.flush()
	for i := range ops {
		q.start(ops[i])
	}
	if replies := q.replies; len(replies) > 0 {
		q.replies = nil
		go q.sink.Replies(replies) // the caller holds the sink's lock
	}
	return nil
}

// flush releases q.mu, and passes on what was produced under it.
func (q *Quorum) flush() {
	for i, ops := range q.out {
		if len(ops) > 0 {
			q.stores[i].Submit(ops, false)
			clear(ops)
			q.out[i] = ops[:0]
		}
	}
	replies := q.replies
	q.replies = nil
	q.mu.Unlock()
	if len(replies) > 0 {
		q.sink.Replies(replies)
	}
}

// Close finishes what has been submitted, and waits for every goroutine.
func (q *Quorum) Close() {
	q.errands.Wait()
	var group sync.WaitGroup
	for _, s := range q.stores {
		group.Go(s.Close)
	}
	group.Wait()
}

// Commit is not possible: the data is not on a majority of the servers.
func (*Quorum) Commit(_ context.Context, _ []proto.Claim, cmds []redis.Cmder) error {
	return failAll(cmds, fmt.Errorf("%w: Commit on a quorum Locker; check Lease.Fence where the data is", errors.ErrUnsupported))
}

// distinct returns an error if two clients have turned out to reach one server.
func (q *Quorum) distinct() error {
	ids := make([]string, 0, 8)
	for i, s := range q.stores {
		n, _ := s.net.Resolve("") // no I/O: a quorum has no clusters
		id := n.ID()
		if j := slices.Index(ids, id); j >= 0 && id != "" {
			return &proto.UnfitError{Err: fmt.Errorf("clients %d and %d of the quorum reach the same server", j, i)}
		}
		ids = append(ids, id)
	}
	return nil
}

// each runs fn for every server. It returns once enough have succeeded, or
// all have answered; then it is an error unless a majority have succeeded.
func each[T any](q *Quorum, enough int, fn func(*Store) (T, error)) (values []T, errs []error, _ error) {
	type result struct {
		value T
		err   error
	}
	results := make(chan result, len(q.stores))
	for _, s := range q.stores {
		q.errands.Go(func() {
			value, err := fn(s)
			results <- result{value, err}
		})
	}
	for len(values) < enough && len(values)+len(errs) < len(q.stores) {
		if r := <-results; r.err == nil {
			values = append(values, r.value)
		} else {
			errs = append(errs, r.err)
		}
	}
	if len(values) < q.majority {
		return nil, errs, fmt.Errorf("%d of %d servers: %w", len(errs), len(q.stores), errs[0])
	}
	return values, errs, nil
}

// Ping reports whether a majority can grant locks now, and none is unfit.
func (q *Quorum) Ping() error {
	_, errs, err := each(q, len(q.stores), func(s *Store) (struct{}, error) { return struct{}{}, s.Ping() })
	if dup := q.distinct(); dup != nil {
		return proto.Unavailable(dup)
	}
	if i := slices.IndexFunc(errs, proto.IsUnfit); i >= 0 {
		return errs[i]
	}
	return err
}

// Revoke revokes key on a majority, which no renewal can do without.
func (q *Quorum) Revoke(key string) error {
	_, _, err := each(q, q.majority, func(s *Store) (struct{}, error) { return struct{}{}, s.Revoke(key) })
	return err
}

// Inspect returns the tickets that may be on a majority of the servers.
func (q *Quorum) Inspect(key string) ([]Row, error) {
	answers, errs, err := each(q, len(q.stores), func(s *Store) ([]Row, error) { return s.Inspect(key) })
	var rows []Row
	votes, all := map[string]int{}, slices.Concat(answers...)
	// A server that granted late, or again after a restart, shows a later fence.
	slices.SortStableFunc(all, func(a, b Row) int { return cmp.Compare(a.Fence, b.Fence) })
	for _, row := range all {
		if votes[row.token]++; votes[row.token] == 1 {
			rows = append(rows, row)
		}
	}
	return slices.DeleteFunc(rows, func(r Row) bool { return votes[r.token]+len(errs) < q.majority }), err
}
