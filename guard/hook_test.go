package guard_test

import (
	"context"
	"encoding"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// A hook wraps each command. In a pipeline the commands have all run by the
// time it sees them.
type hook func(cmd redis.Cmder, next func() error) error

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h(cmd, func() error { return next(ctx, cmd) })
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			cmd.SetErr(h(cmd, cmd.Err))
		}
		return err
	}
}

// textOf returns an argument as it goes on the wire.
func textOf(arg any) string {
	if m, is := arg.(encoding.BinaryMarshaler); is {
		text, _ := m.MarshalBinary()
		return string(text)
	}
	return fmt.Sprint(arg)
}
