package guard

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// Forever makes [WithWait] leave the end of the wait to the context.
const Forever = time.Duration(math.MaxInt64)

const (
	minTTL   = 100 * time.Millisecond
	maxTime  = 366 * 24 * time.Hour // of a lease or a minimum hold
	maxLimit = 10_000
)

// An Option configures one call. Options are immutable, and a later one
// overrides an earlier one.
type Option interface{ onCall(call) call }

// A LockerOption configures a Locker.
type LockerOption interface{ onLocker(*settings) }

// A CommonOption configures one call, or sets a Locker's default for its calls.
type CommonOption interface {
	Option
	LockerOption
}

// call is a call's options. It is passed by value to keep it off the heap.
type call struct {
	ttl, wait, maxHold, minHold time.Duration
	limit                       int
	shared                      bool
	name                        string
}

type settings struct {
	defaults      call
	prefix        string
	maxWaiters    int
	replicas      *int
	allowEviction bool
	tracer        trace.TracerProvider
	meter         metric.MeterProvider
	logger        *slog.Logger
}

type callOption func(call) call

func (o callOption) onCall(c call) call { return o(c) }

type commonOption struct{ callOption }

func (o commonOption) onLocker(s *settings) { s.defaults = o.onCall(s.defaults) }

// A lockerChoice is looked for before the rest, which apply to its defaults.
type lockerChoice struct{ locker *Locker }

func (lockerChoice) onCall(c call) call { return c }

func chosenLocker(opts []Option) *Locker {
	for _, o := range slices.Backward(opts) {
		if choice, ok := o.(lockerChoice); ok {
			return choice.locker
		}
	}
	return nil
}

type lockerOption func(*settings)

func (o lockerOption) onLocker(s *settings) { o(s) }

func (c call) with(opts []Option) call {
	for _, o := range opts {
		if o != nil {
			c = o.onCall(c)
		}
	}
	return c
}

func (c call) check() error {
	switch {
	case c.ttl < minTTL || c.ttl > maxTime:
		return invalid(ErrInvalidOption, "WithTTL(%v) is not between %v and 366 days", c.ttl, minTTL)
	case c.maxHold < 0:
		return invalid(ErrInvalidOption, "WithMaxHold(%v) is negative", c.maxHold)
	case c.minHold < 0 || c.minHold > maxTime:
		return invalid(ErrInvalidOption, "WithMinHold(%v) is not between 0 and 366 days", c.minHold)
	case c.limit < 1 || c.limit > maxLimit:
		return invalid(ErrInvalidOption, "WithLimit(%d) is not between 1 and %d", c.limit, maxLimit)
	case c.shared && c.limit > 1:
		return invalid(ErrInvalidOption, "Shared() has no limit, so it cannot go with WithLimit(%d)", c.limit)
	}
	return nil
}

// WithLocker picks the Locker of a call. Unset or nil, it is the one given to
// [SetDefault].
func WithLocker(l *Locker) Option {
	return lockerChoice{l}
}

// WithTTL sets the lease: how long a holder that has crashed blocks others. A
// live holder renews it. It is at least 100 ms; unset, it is 10 s.
func WithTTL(d time.Duration) CommonOption {
	return commonOption{func(c call) call { c.ttl = d; return c }}
}

// WithWait sets the longest wait for a held lock; unset, it is 15 s. Zero or
// less tries once, and [Forever] leaves it to the context.
//
// Redis always gets time to answer: 500 ms, or 2 s for a call that tries once.
func WithWait(d time.Duration) CommonOption {
	return commonOption{func(c call) call { c.wait = d; return c }}
}

// WithMaxHold makes the lease count as lost, and stops renewing it, d after the
// function starts. Unset or zero, it is renewed for as long as the function runs.
func WithMaxHold(d time.Duration) CommonOption {
	return commonOption{func(c call) call { c.maxHold = d; return c }}
}

// WithMinHold keeps the key locked until d after the grant, even if the
// function returns or the process crashes before then. The call returns as
// usual. It stops a cron job from running again on a server whose clock is late.
func WithMinHold(d time.Duration) Option {
	return callOption(func(c call) call { c.minHold = d; return c })
}

// Shared takes a read lock: any number may hold it together, but not beside a
// holder of another kind. Unset, the lock is exclusive.
func Shared() Option {
	return callOption(func(c call) call { c.shared = true; return c })
}

// WithLimit makes the lock a semaphore of n holders, up to 10,000; unset, n is
// 1. A call whose n differs from the present holders' gets [ErrInvalidOption],
// unless one of the two is 1: exclusive calls and semaphores wait for each other.
func WithLimit(n int) Option {
	return callOption(func(c call) call { c.limit = n; return c })
}

// WithName sets lock.name on spans and metrics. Give it few distinct values.
// Unset, it is the middleware's key template, or else "lock".
func WithName(name string) Option {
	return callOption(func(c call) call { c.name = name; return c })
}

// WithPrefix puts s before every key and channel that the Locker uses, but not
// before the keys in a [Lease.Commit]. With "lock:", the lock on a name and the
// data of that name are different Redis keys. Unset, there is no prefix.
func WithPrefix(s string) LockerOption {
	return lockerOption(func(c *settings) { c.prefix = s })
}

// WithMaxWaiters limits the callers that wait for one key in this Locker; one
// more gets [ErrBusy] at once. Unset, it is 10,000.
func WithMaxWaiters(n int) LockerOption {
	return lockerOption(func(c *settings) { c.maxWaiters = n })
}

// WithReplicas sets how many replicas must acknowledge a grant, a renewal or a
// Commit; 0 means none. Unset, it is every replica that is in step with the
// primary, or was in the last 5 s, since any of them may be the next primary.
func WithReplicas(n int) LockerOption {
	return lockerOption(func(c *settings) { c.replicas = &n })
}

// AllowEviction accepts a server that may evict keys, and so drop a lock that is
// held. Unset, such a server gives [ErrUnavailable].
func AllowEviction() LockerOption {
	return lockerOption(func(c *settings) { c.allowEviction = true })
}

// WithTracerProvider sets where spans go. Unset, it is the global provider.
func WithTracerProvider(p trace.TracerProvider) LockerOption {
	return lockerOption(func(c *settings) { c.tracer = p })
}

// WithMeterProvider sets where metrics go. Unset, it is the global provider.
func WithMeterProvider(p metric.MeterProvider) LockerOption {
	return lockerOption(func(c *settings) { c.meter = p })
}

// WithLogger sets where warnings go. Unset, it is [slog.Default].
func WithLogger(l *slog.Logger) LockerOption {
	return lockerOption(func(c *settings) { c.logger = l })
}
