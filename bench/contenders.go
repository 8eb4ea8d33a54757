package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/latchkey/latchkey/guard"
)

// peerTTL is the peers' lease, the same as Latchkey's default.
const peerTTL = 10 * time.Second

// An instance is one process's share of a contender, with connections of its own.
type instance struct {
	lock   lockFunc
	locker *guard.Locker // Latchkey only
}

// A lockFunc runs fn while it holds keys.
type lockFunc func(ctx context.Context, keys []string, fn func(context.Context) error) error

// A setting is one way to configure a contender.
type setting struct {
	name string
	open func(*trial) (instance, error)
}

// latchkey is Latchkey at its defaults, but for the options given.
func latchkey(lockerOpts []guard.LockerOption, callOpts ...guard.Option) setting {
	return setting{open: func(t *trial) (instance, error) {
		var locker *guard.Locker
		var err error
		if clients := t.clients(0); len(clients) == 1 {
			locker, err = guard.New(clients[0], lockerOpts...)
		} else {
			locker, err = guard.NewQuorum(clients, lockerOpts...)
		}
		if err != nil {
			return instance{}, err
		}
		t.onClose(func() error { return locker.Shutdown(t.ctx) })
		opts := append([]guard.Option{guard.WithLocker(locker)}, callOpts...)
		return instance{locker: locker, lock: func(ctx context.Context, keys []string, fn func(context.Context) error) error {
			if len(keys) == 1 {
				return guard.Run(ctx, keys[0], fn, opts...)
			}
			_, err := guard.DoAll(ctx, keys, func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) }, opts...)
			return err
		}}, nil
	}}
}

// sampled is Latchkey with every span sampled, batched and then thrown away.
func sampled() setting {
	return setting{open: func(t *trial) (instance, error) {
		provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.AlwaysSample()), sdktrace.WithBatcher(tracetest.NewNoopExporter()))
		t.onClose(func() error { return provider.Shutdown(t.ctx) })
		return latchkey([]guard.LockerOption{guard.WithTracerProvider(provider)}).open(t)
	}}
}

// mutex is one sync.Mutex for all instances: the rate that no lock in Redis can pass.
func mutex() setting {
	return setting{open: func(t *trial) (instance, error) {
		return instance{lock: func(ctx context.Context, _ []string, fn func(context.Context) error) error {
			t.mutex.Lock()
			defer t.mutex.Unlock()
			return fn(ctx)
		}}, nil
	}}
}

// polling configures the peers that are built on go-redis and wait by retrying.
type polling struct {
	retry    time.Duration              // on average; 0 where the key is free
	pool     int                        // connections; 0 for go-redis's default
	auto     *redis.AutoPipelineOptions // nil for a plain client
	failFast bool                       // redsync: return at the majority
}

func (p polling) String() string {
	var parts []string
	if p.retry > 0 {
		parts = append(parts, fmt.Sprintf("retry %v", p.retry))
	}
	if p.pool > 0 {
		parts = append(parts, fmt.Sprintf("pool %d", p.pool))
	}
	if p.auto != nil && p.auto.FullDuplex {
		parts = append(parts, "full duplex")
	}
	if p.auto != nil && p.auto.Unordered {
		parts = append(parts, fmt.Sprintf("%d batches at once", p.auto.MaxConcurrentBatches))
	}
	if p.failFast {
		parts = append(parts, "fail fast")
	}
	return strings.Join(parts, ", ")
}

// NextBackoff is retry with jitter, so that waiters do not come back in step.
func (p polling) NextBackoff() time.Duration {
	retry := cmp.Or(p.retry, ms)
	return retry/2 + rand.N(retry)
}

func (p polling) redsync() setting {
	opts := []redsync.Option{
		redsync.WithExpiry(peerTTL),
		redsync.WithTries(math.MaxInt),
		redsync.WithRetryDelayFunc(func(int) time.Duration { return p.NextBackoff() }),
		redsync.WithFailFast(p.failFast),
	}
	return setting{p.String(), func(t *trial) (instance, error) {
		var pools []redsyncredis.Pool
		for _, client := range t.clients(p.pool) {
			pools = append(pools, goredis.NewPool(client))
		}
		locks := redsync.New(pools...)
		return instance{lock: func(ctx context.Context, keys []string, fn func(context.Context) error) error {
			m := locks.NewMutex(keys[0], opts...)
			if err := m.LockContext(ctx); err != nil {
				return err
			}
			err := fn(ctx)
			if ok, unlockErr := m.UnlockContext(ctx); !ok {
				return errors.Join(err, unlockErr)
			}
			return err
		}}, nil
	}}
}

func (p polling) redislock() setting {
	opts := &redislock.Options{RetryStrategy: p}
	return setting{p.String(), func(t *trial) (_ instance, err error) {
		client := t.clients(p.pool)[0]
		if p.auto != nil {
			if client, err = client.AutoPipelineWithOptions(p.auto); err != nil {
				return instance{}, err
			}
		}
		locks := redislock.New(client)
		return instance{lock: func(ctx context.Context, keys []string, fn func(context.Context) error) error {
			held, err := locks.ObtainMulti(ctx, keys, peerTTL, opts)
			if err != nil {
				return err
			}
			return errors.Join(fn(ctx), held.Release(ctx))
		}}, nil
	}}
}

// never is later than any caller's deadline.
const never = 24 * time.Hour

// tracking configures rueidislock, which waits for client-side cache invalidations.
type tracking struct {
	noLoop     bool          // no notice of its own writes
	poll       time.Duration // if set, no tracking: it retries this often
	flushDelay time.Duration
}

func (r tracking) String() string {
	name := "tracking"
	if r.poll == never {
		name = "no cache"
	} else if r.poll > 0 {
		name = fmt.Sprintf("no cache, retry %v", r.poll)
	}
	if r.noLoop {
		name += ", NOLOOP"
	}
	if r.flushDelay > 0 {
		name += fmt.Sprintf(", flush delay %v", r.flushDelay)
	}
	return name
}

func (r tracking) rueidislock() setting {
	return setting{r.String(), func(t *trial) (instance, error) {
		locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption:   t.site.rueidisOption(rueidis.ClientOption{DisableCache: r.poll > 0, MaxFlushDelay: r.flushDelay}),
			KeyMajority:    1,
			KeyValidity:    peerTTL,
			NoLoopTracking: r.noLoop,
			// This also bounds an attempt. A busy machine misses the default of 20 ms,
			// and a bound beyond the caller's deadline saves it a timer.
			TryNextAfter: cmp.Or(r.poll, never),
		})
		if err != nil {
			return instance{}, err
		}
		t.onClose(func() error { locks.Close(); return nil })
		return instance{lock: func(ctx context.Context, keys []string, fn func(context.Context) error) error {
			ctx, release, err := locks.WithContext(ctx, keys[0])
			if err != nil {
				return err
			}
			defer release()
			return fn(ctx)
		}}, nil
	}}
}
