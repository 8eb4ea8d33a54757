package guard

import (
	"context"
	"errors"
	"fmt"
)

// Do runs fn while it holds the lock on key, and returns what fn returns.
//
// The lock is held and renewed until fn returns, even if ctx is cancelled
// first, and is released on return, panic and [runtime.Goexit]. fn's context
// ends with ctx, or with the cause [ErrLost] if the lease is lost; Do then
// returns fn's value with ErrLost, joined with fn's error. A call made with
// fn's context on the same key enters at once.
//
// If the lock is not taken, fn does not run and the error is an [*Error].
func Do[T any](ctx context.Context, key string, fn func(context.Context) (T, error), opts ...Option) (T, error) {
	return DoAll(ctx, []string{key}, fn, opts...)
}

// DoAll is [Do] with the locks on all of keys, up to 1,000. It takes them in an
// order that cannot deadlock, and gives back what it took if it fails. The loss
// of any one is the loss of the lease.
func DoAll[T any](ctx context.Context, keys []string, fn func(context.Context) (T, error), opts ...Option) (value T, err error) {
	lease, err := acquire(ctx, nil, keys, opts, true)
	if err != nil {
		return value, err
	}
	panicked := true
	defer func() { err = lease.conclude(lease.release(panicked), err) }()
	value, err = fn(lease.grip.Joined())
	panicked = false
	return value, err
}

// conclude returns the error of a call whose function has run.
func (l *Lease) conclude(lost *Error, err error) error {
	inner, isOurs := errors.AsType[*Error](err)
	switch {
	case lost != nil && isOurs && inner.Ran && errors.Is(inner, lost.Err): // a Commit has said so already
		return err
	case lost != nil && err != nil:
		return &Error{Key: lost.Key, Ran: true, Err: fmt.Errorf("%w; %w", lost.Err, err)}
	case lost != nil:
		return lost
	case isOurs && !inner.Ran: // an inner call that did not run must not make this one look safe to retry
		return &Error{Key: l.Key(), Ran: true, Err: err}
	}
	return err
}

// Run is [Do] for a function with no value.
func Run(ctx context.Context, key string, fn func(context.Context) error, opts ...Option) error {
	_, err := Do(ctx, key, func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) }, opts...)
	return err
}

// Wrap returns a function that runs fn under the lock that key names for its argument.
func Wrap[A, T any](key func(A) string, fn func(context.Context, A) (T, error), opts ...Option) func(context.Context, A) (T, error) {
	opts = append([]Option(nil), opts...) // the caller may reuse its slice
	return func(ctx context.Context, arg A) (T, error) {
		return Do(ctx, key(arg), func(ctx context.Context) (T, error) { return fn(ctx, arg) }, opts...)
	}
}
