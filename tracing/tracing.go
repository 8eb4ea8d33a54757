// Package tracing defines Latchkey's spans and metrics, and records them for
// package guard. It imports the OpenTelemetry API alone; package
// [github.com/latchkey/latchkey/tracing/otlp] sets up an SDK.
//
// A call makes a lock.wait span and, if it gets the lock, a lock.hold span
// beside it. A wait that had to wait links to the holds that blocked it, also in
// other processes. docs/tracing.md lists every attribute.
package tracing

import "go.opentelemetry.io/otel/attribute"

// The names of the spans.
const (
	WaitSpan = "lock.wait"
	HoldSpan = "lock.hold"
)

const (
	scope       = "github.com/latchkey/latchkey"
	defaultName = "lock"

	keyAttr       = attribute.Key("lock.key")
	keysAttr      = attribute.Key("lock.keys")
	nameAttr      = attribute.Key("lock.name")
	modeAttr      = attribute.Key("lock.mode")
	limitAttr     = attribute.Key("lock.limit")
	outcomeAttr   = attribute.Key("lock.outcome")
	fenceAttr     = attribute.Key("lock.fence")
	contendedAttr = attribute.Key("lock.contended")
	aheadAttr     = attribute.Key("lock.ahead")
	linkAttr      = attribute.Key("lock.link")
	errorTypeAttr = attribute.Key("error.type")
	messageAttr   = attribute.Key("exception.message")
)

// An Outcome is how a wait or a hold ended: the value of lock.outcome.
type Outcome string

// The outcomes of a wait.
const (
	Acquired    Outcome = "acquired"
	Reentered   Outcome = "reentered" // the caller's context already held the lock
	Busy        Outcome = "busy"
	Unavailable Outcome = "unavailable"
	Cancelled   Outcome = "cancelled" // the caller went away, which is no error
	Closed      Outcome = "closed"
	Invalid     Outcome = "invalid"
)

// The outcomes of a hold. A wait inside a lost lease is Lost or Revoked too.
const (
	Released Outcome = "released"
	Lost     Outcome = "lost"
	Revoked  Outcome = "revoked"
	Panicked Outcome = "panicked"
)

// Unknown is the error.type of a Commit that may have been applied.
const Unknown Outcome = "outcome_unknown"
