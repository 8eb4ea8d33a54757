package main

// The code of docs/migrating.md. coexist_test.go runs it.

import (
	"context"
	"errors"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis/rueidislock"

	"github.com/latchkey/latchkey/guard"
)

type work = func(context.Context) error

func withLatchkey(ctx context.Context, locker *guard.Locker, buy work) error {
	return guard.Run(ctx, "product::42", buy, guard.WithLocker(locker))
}

func withRedsync(ctx context.Context, rs *redsync.Redsync, buy work) error {
	mutex := rs.NewMutex("product::42")
	if err := mutex.LockContext(ctx); err != nil {
		return err
	}
	err := buy(ctx)
	_, unlockErr := mutex.Unlock()
	return errors.Join(err, unlockErr)
}

func withRedislock(ctx context.Context, locks *redislock.Client, buy work) error {
	retry := &redislock.Options{RetryStrategy: redislock.LinearBackoff(20 * time.Millisecond)}
	lock, err := locks.Obtain(ctx, "product::42", 10*time.Second, retry)
	if err != nil {
		return err
	}
	return errors.Join(buy(ctx), lock.Release(context.WithoutCancel(ctx)))
}

func withRueidislock(ctx context.Context, locks rueidislock.Locker, buy work) error {
	ctx, release, err := locks.WithContext(ctx, "product::42")
	if err != nil {
		return err
	}
	defer release()
	return buy(ctx)
}

func lockerBesideRueidislock(client *redis.Client) (*guard.Locker, error) {
	return guard.New(client, guard.WithPrefix("rueidislock:0:"))
}

func withLatchkeyBesideThreeKeys(ctx context.Context, locker *guard.Locker, buy work) error {
	keys := []string{"rueidislock:0:product::42", "rueidislock:1:product::42", "rueidislock:2:product::42"}
	_, err := guard.DoAll(ctx, keys, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, buy(ctx)
	}, guard.WithLocker(locker))
	return err
}

func withSetNX(ctx context.Context, client *redis.Client, buy work) error {
	const release = `if redis.call("GET", KEYS[1]) == ARGV[1] then return redis.call("DEL", KEYS[1]) end return 0`
	token := uuid.NewString()
	for {
		taken, err := client.SetNX(ctx, "product::42", token, 10*time.Second).Result()
		if err != nil {
			return err
		}
		if taken {
			return errors.Join(buy(ctx), client.Eval(context.WithoutCancel(ctx), release, []string{"product::42"}, token).Err())
		}
		time.Sleep(20 * time.Millisecond)
	}
}
