package guard

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/latchkey/latchkey/guard/internal/engine"
	"github.com/latchkey/latchkey/tracing"
)

// A Lease is one caller's hold on a lock. It is safe for concurrent use.
type Lease struct {
	grip   engine.Grip
	values leaseValues
	locker *Locker
	traced *traced
	main   int32 // the index in grip of the first key listed
	owned  bool

	once sync.Once
	lost *Error
}

type leaseKey struct{}

// leaseValues is the caller's context, with the lease and its span in it.
type leaseValues struct {
	context.Context
	lease *Lease
}

func (c *leaseValues) Value(key any) any {
	if key == (leaseKey{}) {
		return c.lease
	}
	if t := c.lease.traced; t != nil && t.hold.Load() != nil {
		return (*t.hold.Load()).Value(key)
	}
	return c.Context.Value(key)
}

// LeaseFrom returns the innermost lease that ctx comes from. Under [DoAll] its
// key, token and fence are those of the first key listed.
func LeaseFrom(ctx context.Context) (*Lease, bool) {
	l, ok := ctx.Value(leaseKey{}).(*Lease)
	return l, ok
}

// Key returns the key, without the Locker's prefix.
func (l *Lease) Key() string { return l.grip.Key(int(l.main))[len(l.locker.prefix):] }

// Token returns a UUID that no other holder has; a lease that re-entered has
// its parent's. It is a secret: keep it out of logs.
func (l *Lease) Token() string {
	token, seat := l.grip.Token(int(l.main))
	if seat == 0 {
		return token.String()
	}
	// Callers who share a ticket get tokens derived from the one in Redis.
	return uuid.NewSHA1(token, []byte(strconv.Itoa(seat))).String()
}

// Fence returns a number below 2^53. For one key, each exclusive holder's is
// above every earlier holder's, so a store that refuses writes with a lower
// fence than it has seen is safe from a holder that was paused.
func (l *Lease) Fence() int64 { return l.grip.Fence(int(l.main)) }

// TTL returns the length of the lease, which is renewed while it is held.
func (l *Lease) TTL() time.Duration { return l.grip.TTL(int(l.main)) }

// Context returns a context that ends only when the lease is released or lost.
// On a loss its cause is [ErrLost], before the lease can have expired on the
// server. It has the values of the caller's context.
func (l *Lease) Context() context.Context { return l.grip.Detached() }

// String names the key and fence, so that printing a Lease shows no token.
func (l *Lease) String() string {
	return "lease on " + strconv.Quote(l.Key()) + ", fence " + strconv.FormatInt(l.Fence(), 10)
}

var errOwned = errors.New("Release is for a lease from Acquire; this one is released when its function returns")

// Release gives up a lease from [Locker.Acquire], and returns [ErrLost] if it
// had been lost. It is safe to call twice, and with a context that has ended.
// It waits for Redis for a second at most, whatever the context says; after that
// the release goes on in the background, and that is no error.
func (l *Lease) Release(context.Context) error {
	if l.owned {
		return &Error{Key: l.Key(), Ran: true, Err: errOwned}
	}
	if lost := l.release(false); lost != nil {
		return lost
	}
	return nil
}

func (l *Lease) release(panicked bool) *Error {
	l.once.Do(func() {
		end := tracing.Hold{Outcome: tracing.Released}
		if l.traced != nil {
			end.At = time.Now() // the next holder may start before the reply is back
		}
		at, err := l.grip.Release()
		if err != nil {
			l.lost = &Error{Key: l.grip.Key(at)[len(l.locker.prefix):], Ran: true, Err: err}
			end.Outcome, end.Err = outcomeOf(err), l.lost
		}
		if t := l.traced; t != nil {
			end.Panicked, end.RenewErr, end.ReleaseErr = panicked, t.trace.RenewErr, t.trace.ReleaseErr
			t.span.End(end)
		}
	})
	return l.lost
}
