package guard

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// Commit runs the commands that fn queues as MULTI does, isolated and with no
// rollback, but only if the server still has this lease. Otherwise it returns
// [ErrLost] and writes nothing. Replies can be read afterwards, and the error
// is the first command's, as with TxPipelined.
//
// The commands run at most once. If they were sent and no reply came, or the
// replicas did not acknowledge them, the error is [ErrOutcomeUnknown].
//
// If ctx has already ended, nothing is sent. Pass [Lease.Context] for a write
// that must happen even after the caller has left.
//
// Under [DoAll] every key is checked. On a Cluster the commands must be in one
// slot with at least one of the locks, and those are checked. Commit refuses a
// shared lease, and a write to a lock's own key. Like any command, it waits for
// its reply until the client's read timeout.
func (l *Lease) Commit(ctx context.Context, fn func(redis.Pipeliner) error) error {
	if l == nil {
		return failure("", errNoLease)
	}
	var err error
	queue := &recorder{Pipeliner: l.locker.client.Pipeline()}
	if l.grip.Class.Limit == 0 {
		err = invalid(errors.ErrUnsupported, "Commit needs an exclusive lease, and this one is shared")
	} else if err = fn(queue); queue.executed {
		err = errExec
	} else if err != nil {
		return err
	} else if err = l.grip.Commit(ctx, queue.Cmds()); err == nil || isReply(err) {
		return err
	}
	return &Error{Key: l.Key(), Ran: true, Err: err}
}

// isReply reports whether err is a command's own, which callers compare with ==.
func isReply(err error) bool {
	_, ok := err.(redis.Error) //nolint:errorlint // a wrapped one is Latchkey's account of it
	return ok
}

var errNoLease = errors.New("no lease to commit under: the context is not from a locked function or handler")

var errExec = errors.New("the function given to Commit must only queue commands: Commit executes them")

// A recorder queues commands, and has no way to send them unchecked.
type recorder struct {
	redis.Pipeliner
	executed bool
}

func (r *recorder) Exec(context.Context) ([]redis.Cmder, error) {
	r.executed = true
	return nil, errExec
}

func (r *recorder) Pipeline() redis.Pipeliner   { return r }
func (r *recorder) TxPipeline() redis.Pipeliner { return r }

func (r *recorder) Pipelined(ctx context.Context, _ func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return r.Exec(ctx)
}

func (r *recorder) TxPipelined(ctx context.Context, _ func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return r.Exec(ctx)
}
