package guard

import (
	"context"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/engine"
	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/store"
	"github.com/latchkey/latchkey/guard/internal/transport"
	"github.com/latchkey/latchkey/tracing"
)

// A Locker takes locks in one Redis deployment. Make one for a process and
// share it: callers of one Locker queue in memory and share round trips.
type Locker struct {
	engine   *engine.Engine
	client   redis.UniversalClient // of a quorum, the first
	quorum   bool
	prefix   string
	defaults call
	logger   *slog.Logger
	recorder *tracing.Recorder

	warnNeverFree sync.Once
}

var defaultLocker atomic.Pointer[Locker]

// SetDefault sets the Locker of calls that have no [WithLocker].
func SetDefault(l *Locker) { defaultLocker.Store(l) }

// New returns a Locker on one server, on a primary that Sentinel manages, or on
// a Cluster. It does no I/O: call [Locker.Ping] to check the deployment.
func New(client redis.UniversalClient, opts ...LockerOption) (*Locker, error) {
	if err := checkClient(client); err != nil {
		return nil, failure("", err)
	}
	return newLocker(client, opts, func(cfg store.Config, sink proto.Sink) engine.Store {
		return store.New(client, cfg, sink)
	})
}

// NewQuorum returns a Locker that holds each lock on a majority of independent
// servers (Redlock). It needs an odd number of them, and at least three.
//
// It is not fair across Lockers, and [Lease.Commit] and [WithLimit] give
// [errors.ErrUnsupported], since a majority can make neither safe.
func NewQuorum(clients []redis.UniversalClient, opts ...LockerOption) (*Locker, error) {
	if err := checkQuorum(clients); err != nil {
		return nil, failure("", err)
	}
	l, err := newLocker(clients[0], opts, func(cfg store.Config, sink proto.Sink) engine.Store {
		return store.NewQuorum(clients, cfg, sink)
	})
	if err == nil {
		l.quorum = true
	}
	return l, err
}

func checkClient(client redis.UniversalClient) error {
	if v := reflect.ValueOf(client); client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return invalid(ErrInvalidOption, "the Redis client is nil")
	}
	switch client.(type) {
	case interface{ SetAddrs(map[string]string) }, *redis.MultiDBClient: // a Ring, or something round one
		return invalid(ErrInvalidOption, "a %T moves keys to another server when one is silent, and would grant a lock twice; use a Cluster, Sentinel or NewQuorum", client)
	}
	return nil
}

func checkQuorum(clients []redis.UniversalClient) error {
	if len(clients) < 3 || len(clients)%2 == 0 {
		return invalid(ErrInvalidOption, "a quorum needs an odd number of servers, at least 3, and not %d", len(clients))
	}
	addrs := map[string]int{}
	for i, client := range clients {
		if err := checkClient(client); err != nil {
			return err
		}
		if transport.IsCluster(client) {
			return invalid(ErrInvalidOption, "client %d of the quorum is for a cluster; use New", i)
		}
		// Other ways to name one server twice are found at the first contact.
		// Failover clients all have this one address.
		if c, ok := client.(interface{ Options() *redis.Options }); ok && c.Options().Addr != "FailoverClient" {
			if j, seen := addrs[c.Options().Addr]; seen {
				return invalid(ErrInvalidOption, "clients %d and %d of the quorum reach the same server", j, i)
			}
			addrs[c.Options().Addr] = i
		}
	}
	return nil
}

func newLocker(client redis.UniversalClient, opts []LockerOption, open func(store.Config, proto.Sink) engine.Store) (*Locker, error) {
	s := settings{defaults: call{ttl: 10 * time.Second, wait: 15 * time.Second, limit: 1}, maxWaiters: 10_000}
	for _, o := range opts {
		if o != nil {
			o.onLocker(&s)
		}
	}
	err, replicas := s.defaults.check(), -1
	if s.maxWaiters < 1 {
		err = invalid(ErrInvalidOption, "WithMaxWaiters(%d) is less than 1", s.maxWaiters)
	}
	if s.replicas != nil {
		if replicas = *s.replicas; replicas < 0 {
			err = invalid(ErrInvalidOption, "WithReplicas(%d) is negative", replicas)
		}
	}
	if err != nil {
		return nil, failure("", err)
	}

	l := &Locker{client: client, prefix: s.prefix, defaults: s.defaults, logger: s.logger, recorder: tracing.New(s.tracer, s.meter)}
	cfg := store.Config{Prefix: s.prefix, Policy: transport.Policy{
		Replicas: replicas, AllowEviction: s.allowEviction, TTL: s.defaults.ttl, Logger: l.Logger, Quiet: tracing.Quiet,
	}}
	l.engine = engine.New(s.maxWaiters, func(sink proto.Sink) engine.Store { return open(cfg, sink) })
	return l, nil
}

// Logger returns where the Locker's warnings go. For a nil Locker it is the
// default Locker's.
func (l *Locker) Logger() *slog.Logger {
	if l == nil {
		l = defaultLocker.Load()
	}
	if l == nil || l.logger == nil {
		return slog.Default()
	}
	return l.logger
}

// Ping returns [ErrUnavailable], with the cause, unless Redis
// can be reached and is fit to hold locks. It takes a lock of its own to find
// out, and can wait up to 5 s if a replica has just left.
func (l *Locker) Ping(ctx context.Context) error {
	_, err := engine.Errand(ctx, l.engine, func() (struct{}, error) { return struct{}{}, l.engine.Store.Ping() })
	return failure("", err)
}

// Shutdown refuses new calls and present waiters with [ErrClosed], and waits
// until the holders have ended and their locks are released. Holders are renewed
// until they end, even if ctx ends first and Shutdown returns its error. It
// leaves the Redis client open: close that afterwards.
func (l *Locker) Shutdown(ctx context.Context) error { return l.engine.Shutdown(ctx) }
