// Package proto holds what the state machine and the stores say to each other.
package proto

import (
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
)

// A Token names one ticket. It is stored at most once, so a late request
// can never be taken for a newer one.
type Token = uuid.UUID

// A Class is what the callers who share a ticket must have in common.
type Class struct {
	TTL     time.Duration
	MinHold time.Duration
	Limit   int32 // of holders: 1 is exclusive, 0 is shared
}

// A Verb is what an Op asks for.
type Verb uint8

// The verbs.
const (
	Acquire Verb = iota // store a ticket
	Renew               // extend it, and learn whether it holds
	Release             // remove it
	Raise               // renew, and lift the server's counter above Fence
	Tell                // send a note to another Locker; Note is both, the inbox last
)

// Flags qualify a Verb.
type Flags uint8

// The flags.
const (
	Try     Flags = 1 << iota // do not queue
	Granted                   // the owner has been told that it holds
	Curious                   // ask for the holder's note
	Sole                      // the ticket was last seen alone, in the short form
)

// A Status is a server's answer. The script uses the same numbers.
type Status uint8

// The statuses.
const (
	Unknown    Status = iota // no answer: the Op may have been applied
	Held                     // the ticket holds the lock
	Queued                   // the ticket waits
	Refused                  // the lock is busy, and no ticket was stored
	Foreign                  // as Refused, but the value is not Latchkey's
	Gone                     // the server has no such ticket
	Revoked                  // the ticket has been revoked
	WrongType                // the key is not a string
	WrongLimit               // the holders have another limit, given in Count
	Done                     // released, revoked or told
	Rejected                 // failed, and certainly not applied
)

// Params are the parts of an Op that one script call has in common.
type Params struct {
	Class
	Callers int32 // how many callers the ticket stands for
	Block   int16 // how many fences it reserves
	Verb    Verb
	Flags   Flags
}

// An Op is one request about one ticket, and later its reply.
type Op struct {
	Params
	Token Token
	Slot  int32 // where the server keeps the ticket; 0 if not known
	Key   string
	Note  string // opaque hex digits, for other Lockers to read
	Fence int64
	Sent  time.Duration // on the sender's clock
	Ref   Ref

	Status Status
	Count  int32         // callers ahead
	Wake   time.Duration // until something in the way expires; negative for never
	Holder string        // the holder's note
	// Err with a Status other than Unknown or Rejected means that the
	// replicas have not acknowledged it.
	Err error
}

// A Ref is the sender's own record of an Op. Stores hand it back untouched.
type Ref interface{ OpRef() }

// A Push is a message from the script to one Locker.
type Push struct {
	Kind  PushKind
	Token Token
	Key   string
	Note  string
}

// A PushKind says what a Push means.
type PushKind byte

// The kinds of Push.
const (
	PushGrant  PushKind = 'g' // the ticket holds; Note is from the hold before
	PushNudge  PushKind = 'n' // the same, but to be confirmed by a renewal
	PushRevoke PushKind = 'v'
	PushAsk    PushKind = 'q' // the inbox in Note wants this holder's note
	PushTell   PushKind = 't' // the answer to an ask
)

// A Sink receives what a store hears. Its methods do not block.
type Sink interface {
	// Replies takes answered Ops. It must not keep the slice.
	Replies([]Op)
	Push(Push)
	// Listening reports whether pushes can be relied on. Some may have been
	// missed before any call, and a server may have been replaced.
	Listening(bool)
}

// A Claim names a held ticket, for a fenced write.
type Claim struct {
	Key   string
	Token Token
	Slot  int32
}

// The errors that guard exports, and documents.
var (
	ErrBusy           = errors.New("lock is busy")
	ErrUnavailable    = errors.New("redis is unavailable")
	ErrLost           = errors.New("lease lost")
	ErrOutcomeUnknown = errors.New("commit outcome unknown")
	ErrInvalidKey     = errors.New("invalid key")
	ErrUpgrade        = errors.New("cannot upgrade a lock")
	ErrInvalidOption  = errors.New("invalid option")
	ErrClosed         = errors.New("locker is shut down")
)

// ErrRevoked is one cause of ErrLost.
var ErrRevoked = errors.New("revoked")

// ErrNeverFree is the ErrBusy that no wait can mend.
var ErrNeverFree = fmt.Errorf("%w: the key has a foreign value with no expiry; is it a data key? (see WithPrefix)", ErrBusy)

// ErrWrongType is the status WrongType as an error.
var ErrWrongType = fmt.Errorf("%w: the Redis key is not a string; a lock's key must not also be a data key (see WithPrefix)", ErrInvalidKey)

// ErrSilent is one cause of ErrUnavailable.
var ErrSilent = errors.New("no reply")

// Unavailable returns ErrUnavailable with a cause.
func Unavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }

// A StaleClaimError is the ErrLost of a write that the server refused.
type StaleClaimError struct{ Key string }

func (StaleClaimError) Error() string {
	return ErrLost.Error() + ": the server no longer has it, and nothing was written"
}
func (StaleClaimError) Unwrap() error { return ErrLost }

// An UnfitError is a failure that trying again will not mend.
type UnfitError struct{ Err error }

func (e *UnfitError) Error() string { return e.Err.Error() }
func (e *UnfitError) Unwrap() error { return e.Err }

// IsUnfit reports whether err is an UnfitError.
func IsUnfit(err error) bool {
	var unfit *UnfitError
	return errors.As(err, &unfit)
}
