// Package store keeps tickets in Redis. It turns Ops into calls of the lock
// script, and replies and pushes back into Ops. Only the Lua reads a stored value.
package store

import (
	"crypto/rand"
	_ "embed" // the scripts
	"encoding/hex"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/transport"
)

var (
	//go:embed format.lua
	formatLua string
	//go:embed lock.lua
	lockLua string
	//go:embed queue.lua
	queueLua string
	//go:embed verbs.lua
	verbsLua string
	//go:embed commit.lua
	commitLua string
)

// Reserved starts the name of every key and channel of Latchkey's own.
const Reserved = "latchkey:"

// Counter names the fence counter. A cluster has one for each slot, with a suffix.
const Counter = Reserved + "fence"

// Config describes a Locker to its store.
type Config struct {
	transport.Policy
	Prefix string // of counters and channels; keys arrive with it
}

// A Store keeps each lock on one server: the only one, or its slot's.
type Store struct {
	net      *transport.Network
	client   redis.UniversalClient
	sink     proto.Sink
	channels string // the prefix of every inbox
	identity string // "inbox pid host"
	counter  string
	boxed    any // counter, as an argument

	preambles [proto.Tell + 1]atomic.Pointer[preamble]

	mu       sync.Mutex
	counters []any // by slot, as arguments
	tried    int   // suffixes

	commands atomic.Pointer[commands]
	fetching singleflight.Group
}

// New returns a Store that reports to sink. It does no I/O.
func New(client redis.UniversalClient, cfg Config, sink proto.Sink) *Store {
	return newStore(client, cfg, newInbox(), sink)
}

func newInbox() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

func newStore(client redis.UniversalClient, cfg Config, inbox string, sink proto.Sink) *Store {
	s := &Store{
		client: client, sink: sink, channels: cfg.Prefix + Reserved, counter: cfg.Prefix + Counter,
		identity: inbox + " " + strconv.Itoa(os.Getpid()) + " " + hostname(),
	}
	s.boxed = s.counter
	s.net = transport.New(client, transport.Config{
		Policy: cfg.Policy, LockScript: lockLua + formatLua + queueLua + verbsLua, CommitScript: formatLua + commitLua,
		Channel: s.channels + inbox,
		Marker:  s.counter + ":replicas:",
		Batch:   s.batch, Message: s.message, Listening: sink.Listening,
	})
	return s
}

// hostname fits the host's name to its field: printable ASCII, 64 bytes at most.
func hostname() string {
	name, _ := os.Hostname()
	name = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '_'
		}
		return r
	}, name)
	return name[:min(len(name), 64)]
}

// Submit sends ops, and later passes their replies to the sink. It does not
// block. If the caller is idle it may instead return a function with which the
// caller must send them.
func (s *Store) Submit(ops []proto.Op, idle bool) (send func()) { return s.net.Submit(ops, idle) }

// LendBound is about the longest that a function from Submit blocks.
const LendBound = transport.BriefBound

// Close finishes what has been submitted, and waits for every goroutine.
func (s *Store) Close() { s.net.Close() }

// counterFor returns the fence counter that a script may use with key. It is
// found by trial and not by a hash tag, because the prefix may have its own.
func (s *Store) counterFor(key string) any {
	if !s.net.IsCluster() {
		return s.boxed
	}
	slot := transport.Slot(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counters == nil {
		s.counters = make([]any, transport.Slots)
	}
	for s.counters[slot] == nil {
		s.tried++
		name := s.counter + ":" + strconv.Itoa(s.tried)
		if found := &s.counters[transport.Slot(name)]; *found == nil {
			*found = name
		}
	}
	return s.counters[slot]
}

// message reads "<kind><token><note> <key>", and ignores anything else.
func (s *Store) message(payload string) {
	head, key, ok := strings.Cut(payload, " ")
	if !ok || len(head) <= tokenLen {
		return
	}
	if token, err := uuid.Parse(head[1 : 1+tokenLen]); err == nil {
		s.sink.Push(proto.Push{Kind: proto.PushKind(head[0]), Token: token, Key: key, Note: head[1+tokenLen:]})
	}
}
