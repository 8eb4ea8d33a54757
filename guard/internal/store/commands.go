package store

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/transport"
)

// maxScriptArgs is below the 8,000 values that Lua can unpack.
const maxScriptArgs = 7000

// commands is the server's command table. It is empty where COMMAND is denied.
type commands map[string]*spec

// A spec is what is known about one command.
type spec struct {
	arity, first, last, step int
	readOnly                 bool
	plain                    bool        // it has fixed keys, and Lua runs it as a client would
	allowed                  atomic.Bool // this user has been seen to run it
}

func (s *Store) commandTable() (commands, error) {
	if table := s.commands.Load(); table != nil {
		return *table, nil
	}
	_, err, _ := s.fetching.Do("", func() (any, error) {
		reply, err := s.client.Command(s.net.Quiet(context.Background())).Result()
		if err != nil && !transport.Denied(err) {
			err, _ = transport.Explain(err)
			return nil, proto.Unavailable(err)
		}
		table := make(commands, len(reply))
		for name, c := range reply {
			odd := slices.ContainsFunc(c.Flags, func(f string) bool { return f == "noscript" || f == "movablekeys" || f == "blocking" })
			table[name] = &spec{
				arity: int(c.Arity), first: int(c.FirstKeyPos), last: int(c.LastKeyPos), step: int(c.StepCount), readOnly: c.ReadOnly,
				plain: !odd && (c.FirstKeyPos > 0 || name == "publish") && name != "bitfield", // whose integers Lua would round
			}
		}
		s.commands.Store(&table)
		return nil, nil
	})
	if err != nil {
		return nil, err
	}
	return *s.commands.Load(), nil
}

// A write is one of the caller's commands, and what is known about it.
type write struct {
	redis.Cmder
	spec     *spec // nil if the server has not described it
	keys     []string
	readOnly bool
	// scriptable means that Lua runs it as MULTI would. That rules out what
	// MULTI would refuse, since it then runs none of the others.
	scriptable bool
}

func (t commands) describe(cmd redis.Cmder) write {
	name, args := cmd.Name(), cmd.Args()
	w, first, last, step := write{Cmder: cmd}, 1, 1, 1
	info := t[name]
	switch name {
	case "eval", "evalsha", "eval_ro", "evalsha_ro", "fcall", "fcall_ro":
		n := 0
		if len(args) > 2 {
			n, _ = strconv.Atoi(text(args[2]))
		}
		first, last, info = 3, 2+n, nil
	case "del", "unlink", "rename", "renamenx":
		last = -1
	case "mset", "msetnx":
		last, step = -1, 2
	case "publish":
		last = 0
	}
	if info != nil {
		first, last, step = info.first, info.last, info.step
		w.spec, w.readOnly = info, info.readOnly
		w.scriptable = info.plain && len(args) <= maxScriptArgs && (len(args) == info.arity || info.arity < 0 && len(args) >= -info.arity)
	}
	if last < 0 {
		last += len(args)
	}
	for i := first; first > 0 && i <= min(last, len(args)-1); i += max(step, 1) {
		w.keys = append(w.keys, text(args[i]))
	}
	return w
}

func text(arg any) string {
	switch arg := arg.(type) {
	case string:
		return arg
	case []byte:
		return string(arg)
	}
	return fmt.Sprint(arg)
}
