package store

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/transport"
)

// maxScriptArgs is below the 8,000 values that Lua can unpack.
const maxScriptArgs = 7000

// commands is the server's command table. It is empty where COMMAND is denied.
type commands map[string]*redis.CommandInfo

func (s *Store) commandTable(ctx context.Context) (commands, error) {
	if table := s.commands.Load(); table != nil {
		return *table, nil
	}
	reply, err := s.client.Command(ctx).Result()
	if err != nil && !transport.Denied(err) {
		err, _ = transport.Explain(err)
		return nil, unavailable(err)
	}
	// Keep only what is used: the whole reply is several hundred kilobytes.
	table := make(commands, len(reply))
	for name, c := range reply {
		table[name] = &redis.CommandInfo{
			Arity: c.Arity, Flags: c.Flags, FirstKeyPos: c.FirstKeyPos, LastKeyPos: c.LastKeyPos, StepCount: c.StepCount, ReadOnly: c.ReadOnly,
		}
	}
	s.commands.Store(&table)
	return table, nil
}

// A write is one of the caller's commands, and what is known about it.
type write struct {
	redis.Cmder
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
		first, last, step = int(info.FirstKeyPos), int(info.LastKeyPos), int(info.StepCount)
		arity := int(info.Arity)
		w.readOnly = info.ReadOnly
		w.scriptable = (first > 0 || name == "publish") && name != "bitfield" && len(args) <= maxScriptArgs &&
			(len(args) == arity || arity < 0 && len(args) >= -arity) &&
			!slices.ContainsFunc(info.Flags, func(f string) bool { return f == "noscript" || f == "movablekeys" || f == "blocking" })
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
