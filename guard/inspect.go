package guard

import (
	"context"
	"time"

	"github.com/latchkey/latchkey/guard/internal/engine"
	"github.com/latchkey/latchkey/guard/internal/store"
	"github.com/latchkey/latchkey/tracing"
)

// State is who holds a lock and who waits for it. Both are empty if it is free.
type State struct {
	Holders []Party
	Waiters []Party // in the order that they will be served
}

// A Party is one place in a lock's queue. Callers of one Locker who wait
// together, or read together, share a place.
type Party struct {
	Host string
	PID  int
	// Since is when it was granted the lock, or joined the queue, by the server's clock.
	Since time.Time
	// LeaseLeft is how long it keeps its place unless it renews. It is negative
	// for a foreign value with no expiry.
	LeaseLeft time.Duration
	Fence     int64
	TraceID   string // empty unless the call is traced
	Shared    bool
	Limit     int // 1 for an exclusive lock, 0 for a shared one
	Callers   int // that it stood for at its last contact

	Foreign  bool // the value is not Latchkey's, and only LeaseLeft is known
	Revoked  bool // it has been revoked, and has yet to release or expire
	Released bool // it has ended, and WithMinHold keeps the key locked
}

// Inspect returns the state of key. It changes nothing, and shows no token.
func (l *Locker) Inspect(ctx context.Context, key string) (State, error) {
	var state State
	if err := checkKey(key); err != nil {
		return state, failure(key, err)
	}
	rows, err := engine.Errand(ctx, l.engine, func() ([]store.Row, error) { return l.engine.Store.Inspect(l.prefix + key) })
	for _, r := range rows {
		p := Party{
			Host: r.Host, PID: r.PID, Since: r.Since, LeaseLeft: r.Left, Fence: r.Fence, TraceID: tracing.TraceID(r.Note),
			Shared: r.Limit == 0, Limit: r.Limit, Callers: r.Callers,
			Foreign: r.State == 'x', Revoked: r.State == 'r', Released: r.State == 'k',
		}
		if r.State == 'w' {
			state.Waiters = append(state.Waiters, p)
		} else {
			state.Holders = append(state.Holders, p)
		}
	}
	return state, failure(key, err)
}

// Revoke takes key from its present holders: they are told at once that their
// lease is lost, and their renewals and Commits are refused. The next holder
// enters when they have released or their leases have run out, so exclusion
// holds. Revoke also ends a minimum hold. It does nothing to a free key, and
// gives [ErrBusy] for a foreign value, which Latchkey never changes.
func (l *Locker) Revoke(ctx context.Context, key string) error {
	err := checkKey(key)
	if err == nil {
		_, err = engine.Errand(ctx, l.engine, func() (struct{}, error) { return struct{}{}, l.engine.Store.Revoke(l.prefix + key) })
	}
	return failure(key, err)
}
