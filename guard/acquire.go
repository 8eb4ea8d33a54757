package guard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/latchkey/latchkey/guard/internal/engine"
	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/store"
	"github.com/latchkey/latchkey/guard/internal/turn"
	"github.com/latchkey/latchkey/tracing"
)

const (
	maxKeyBytes = 1024
	maxKeys     = 1000
)

// Acquire takes the lock on key and keeps it until [Lease.Release], which the
// caller must call. ctx bounds only the wait.
//
// If ctx comes from a live lease on the same key, Acquire enters at once, and
// the lock is kept until both have ended. That is how a handler passes its lock
// on to background work.
func (l *Locker) Acquire(ctx context.Context, key string, opts ...Option) (*Lease, error) {
	if l == nil {
		return nil, failure(key, ErrNoLocker)
	}
	return acquire(ctx, l, []string{key}, opts, false)
}

// acquire is the one path to a lock. owned means that the caller of acquire,
// and not the user, releases it.
func acquire(ctx context.Context, l *Locker, keys []string, opts []Option, owned bool) (*Lease, error) {
	if len(keys) == 0 || len(keys) > maxKeys {
		return nil, failure("", invalid(ErrInvalidKey, "a call takes 1 to %d keys, and not %d", maxKeys, len(keys)))
	}
	if l == nil {
		l = cmp.Or(chosenLocker(opts), defaultLocker.Load())
	}
	if l == nil {
		return nil, failure(keys[0], ErrNoLocker)
	}
	c := l.defaults.with(opts)
	if err := c.check(); err != nil {
		return nil, failure(keys[0], err)
	}
	if l.quorum && c.limit > 1 {
		return nil, failure(keys[0], invalid(errors.ErrUnsupported, "WithLimit on a quorum Locker"))
	}

	var one [1]string
	names := one[:0]
	for _, key := range keys {
		if err := checkKey(key); err != nil {
			return nil, failure(key, err)
		}
		names = append(names, l.prefix+key)
	}
	lease := &Lease{locker: l, owned: owned}
	if first := names[0]; len(names) > 1 {
		slices.Sort(names)
		names = slices.Compact(names)
		lease.main = int32(slices.Index(names, first))
	}

	g := &lease.grip
	g.Class = proto.Class{TTL: c.ttl, MinHold: c.minHold, Limit: int32(c.limit)}
	if c.shared {
		g.Class.Limit = 0
	}
	if outer, ok := LeaseFrom(ctx); ok {
		g.Outer = &outer.grip
	}
	lease.values = leaseValues{Context: ctx, lease: lease}
	g.Bind(&lease.values)

	req := engine.Request{Keys: names, Wait: c.wait, MaxHold: c.maxHold}
	if span := l.recorder.Start(ctx, tracing.Lock{Key: keys[0], Keys: len(names), Name: c.name, Limit: int(g.Class.Limit)}); span != nil {
		lease.traced = &traced{span: span}
		if note := span.Note(); note != "" {
			req.Trace = &lease.traced.trace
			req.Trace.SetNote(note)
		}
	}
	at, err := l.engine.Acquire(ctx, g, req)
	if err != nil {
		err = failure(names[at][len(l.prefix):], err)
		// Callers take ErrBusy for normal, and would never look at this one.
		if errors.Is(err, proto.ErrNeverFree) {
			l.warnNeverFree.Do(func() { l.Logger().Warn("latchkey: a lock can never be taken", "error", err) })
		}
	}
	if lease.traced != nil {
		lease.traceWait(err)
	}
	if err != nil {
		return nil, err
	}
	return lease, nil
}

func checkKey(key string) error {
	switch {
	case key == "":
		return invalid(ErrInvalidKey, "it is empty")
	case len(key) > maxKeyBytes:
		return invalid(ErrInvalidKey, "it has %d bytes, and the limit is %d", len(key), maxKeyBytes)
	case strings.HasPrefix(key, store.Counter):
		return invalid(ErrInvalidKey, "keys that start with %q are Latchkey's own", store.Counter)
	}
	return nil
}

// traced is what a lease needs only when telemetry is on.
type traced struct {
	span  *tracing.Call
	hold  atomic.Pointer[context.Context] // the caller's with the hold's span, if it has one
	trace turn.Trace
}

// traceWait ends the wait's span, and starts the hold's if there is one.
func (l *Lease) traceWait(err error) {
	t, g := l.traced, &l.grip
	wait := tracing.Wait{Outcome: tracing.Acquired, Contended: g.Contended, Ahead: int(g.Ahead), Holder: t.trace.Met, Handover: t.trace.Prev}
	if err != nil {
		wait.Outcome = outcomeOf(err)
		t.span.Refuse(wait, err)
		return
	}
	if g.Reentered(int(l.main)) {
		wait.Outcome = tracing.Reentered
	}
	if ctx := t.span.Grant(wait, l.Fence()); ctx != nil {
		t.hold.Store(&ctx)
	}
	if note := t.span.Note(); note != "" {
		t.trace.SetNote(note)
	}
}
