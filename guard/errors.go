package guard

import (
	"context"
	"errors"
	"fmt"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/tracing"
)

// Match these with [errors.Is]. Each comes inside an [*Error].
var (
	// ErrBusy means that another held the lock for the whole wait. If the
	// context's deadline ended the wait, the error matches that too.
	ErrBusy = proto.ErrBusy
	// ErrUnavailable means that Redis was still failing when the wait ended,
	// or is unfit to hold locks.
	ErrUnavailable = proto.ErrUnavailable
	// ErrLost means that the lease ended while its holder was still running.
	ErrLost = proto.ErrLost
	// ErrOutcomeUnknown means that a Commit was sent and may have been applied.
	// A call that would re-enter behind such a Commit gets it too, and does not run.
	ErrOutcomeUnknown = proto.ErrOutcomeUnknown
	// ErrInvalidKey means an empty key, one of over 1,024 bytes, over 1,000
	// keys in a call, or a Redis key that is not a string.
	ErrInvalidKey = proto.ErrInvalidKey
	// ErrUpgrade means that a call asked for more of a lock than its context
	// holds: an exclusive call inside a shared one, for example.
	ErrUpgrade = proto.ErrUpgrade
	// ErrInvalidOption means an option out of range, or a limit that differs
	// from the present holders'.
	ErrInvalidOption = proto.ErrInvalidOption
	// ErrClosed means that the Locker has been shut down.
	ErrClosed = proto.ErrClosed
	// ErrNoLocker means that a call had neither [WithLocker] nor a default.
	ErrNoLocker = errors.New("no Locker: call guard.SetDefault or pass guard.WithLocker")
)

// An Error is a failure of the lock, and not of the function under it.
type Error struct {
	Key string // as the caller gave it; empty if the error is about no one key
	// Ran reports whether the function ran. A retry is safe only if it did not.
	Ran bool
	Err error
}

func (e *Error) Error() string {
	if e.Key == "" {
		return "latchkey: " + e.Err.Error()
	}
	return fmt.Sprintf("latchkey: key %.1024q: %v", e.Key, e.Err)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// ErrorType names the kind of error for OpenTelemetry's error.type attribute.
func (e *Error) ErrorType() string { return string(outcomeOf(e.Err)) }

var outcomes = []struct {
	err     error
	outcome tracing.Outcome
}{
	{proto.ErrRevoked, tracing.Revoked},
	{ErrLost, tracing.Lost},
	{ErrOutcomeUnknown, tracing.Unknown},
	{ErrBusy, tracing.Busy},
	{ErrUnavailable, tracing.Unavailable},
	{ErrClosed, tracing.Closed},
	{context.Canceled, tracing.Cancelled},
	{context.DeadlineExceeded, tracing.Cancelled},
}

func outcomeOf(err error) tracing.Outcome {
	for _, o := range outcomes {
		if errors.Is(err, o.err) {
			return o.outcome
		}
	}
	return tracing.Invalid
}

// failure returns err as an *Error, or nil.
func failure(key string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Key: key, Err: err}
}

func invalid(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
}
