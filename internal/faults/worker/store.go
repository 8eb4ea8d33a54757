package main

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/faults"
)

// store holds the registers that the locks protect.
type store interface {
	read(ctx context.Context, lease *guard.Lease, key string, exclusive bool) (string, error)
	// swap writes value and returns the one it replaced.
	swap(ctx context.Context, lease *guard.Lease, key, value string) (string, faults.Outcome)
}

// commitStore keeps the registers beside the locks and writes with Commit.
type commitStore struct{ client redis.UniversalClient }

func (s commitStore) read(ctx context.Context, _ *guard.Lease, key string, _ bool) (string, error) {
	value, err := s.client.Get(ctx, key).Result()
	if errors.Is(err, redis.Nil) {
		err = nil
	}
	return value, err
}

func (commitStore) swap(ctx context.Context, lease *guard.Lease, key, value string) (string, faults.Outcome) {
	var old *redis.StatusCmd
	err := lease.Commit(ctx, func(p redis.Pipeliner) error {
		old = p.SetArgs(ctx, key, value, redis.SetArgs{Get: true})
		return nil
	})
	switch {
	case err == nil, errors.Is(err, redis.Nil):
		return old.Val(), faults.Written
	case errors.Is(err, guard.ErrOutcomeUnknown):
		return "", faults.Unknown
	default:
		return "", faults.Refused
	}
}

// fencedStore keeps the registers on a server of their own, which knows nothing
// of locks and turns away any fence below the highest it has seen.
type fencedStore struct{ client *redis.Client }

// A writer's read raises the fence too. Otherwise its predecessor could still
// write between that read and the write that follows from it.
var fenced = redis.NewScript(`
local fence, value = unpack(redis.call('HMGET', KEYS[1], 'fence', 'value'))
if ARGV[1] then
  if tonumber(ARGV[1]) < tonumber(fence or 0) then
    return redis.error_reply('STALE fence')
  end
  redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'value', ARGV[2] or value or '')
end
return value or ''`)

func (s fencedStore) read(ctx context.Context, lease *guard.Lease, key string, exclusive bool) (string, error) {
	if !exclusive {
		return fenced.Run(ctx, s.client, []string{key}).Text()
	}
	return fenced.Run(ctx, s.client, []string{key}, lease.Fence()).Text()
}

func (s fencedStore) swap(ctx context.Context, lease *guard.Lease, key, value string) (string, faults.Outcome) {
	old, err := fenced.Run(ctx, s.client, []string{key}, lease.Fence(), value).Text()
	switch {
	case err == nil:
		return old, faults.Written
	case redis.HasErrorPrefix(err, "STALE"):
		return "", faults.Refused
	default:
		return "", faults.Unknown
	}
}

func encode(id int64) string { return faults.ValuePrefix + strconv.FormatInt(id, 10) }

func decode(value string) int64 {
	if value == "" {
		return 0
	}
	id, err := strconv.ParseInt(strings.TrimPrefix(value, faults.ValuePrefix), 10, 64)
	check(err)
	return id
}
