package transport

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Call is one run of the lock script, and then its result.
type Call struct {
	Key    string        // for routing
	Args   []any         // as for EVALSHA; the first two are filled in when it is sent
	Grants time.Duration // the lease, if it may take a lock that this Locker did not hold
	Stores bool          // it adds a ticket, so it is not even sent to a server that may not grant
	Ack    bool          // it counts only once the replicas have it

	Reply    any   // also set when only the acknowledgement failed
	Err      error // explained
	Rejected bool  // it certainly changed nothing

	asking bool
	raw    error
	cmd    *redis.Cmd // while it is being sent
}

func (c *Call) fail(err error) {
	c.Reply, c.raw = nil, err
	c.Err, c.Rejected = Explain(err)
}

// Forbidden reports whether the ACL refused the call as a whole.
func (c *Call) Forbidden() bool { return c.raw != nil && redis.IsPermissionError(c.raw) }

// Denied reports whether the server will never run the call as it is.
func (c *Call) Denied() bool { return Denied(c.raw) }

// Once is a command that go-redis does not send again after a network error.
type Once struct{ redis.Cmder }

// NoRetry is how go-redis asks.
func (Once) NoRetry() bool { return true }

// onceCmd is Once without an allocation.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

// run sends calls in one round trip, or in three if the script is missing.
func (n *Node) run(calls []*Call) {
	n.mu.Lock()
	known := n.view.Known() && (!n.wary.Load() || n.net.AllowEviction || n.server.evicts() == nil)
	n.mu.Unlock()
	if known {
		n.send(link{n.Client(), n.net.ctx}, calls, false)
		missing := func(c *Call) bool { return c.raw != nil && redis.HasErrorPrefix(c.raw, "NOSCRIPT") }
		if !slices.ContainsFunc(calls, missing) {
			return
		}
		calls = slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return !missing(c) })
	}
	if err := n.Probe(); err != nil {
		for _, c := range calls {
			c.fail(err)
			c.Rejected = true
		}
		return
	}
	n.send(link{n.Client(), n.net.ctx}, calls, true)
}

func (n *Node) send(via link, calls []*Call, load bool) {
	ctx, now, view := via.ctx, time.Now(), n.View()
	replicas := view.Replicas
	n.mu.Lock()
	probe := n.server.info["run_id"] != "" && (load || now.Sub(n.server.probed) > probeEvery)
	if probe {
		n.server.probed = now
	}
	n.mu.Unlock()

	cmds, ack := make([]redis.Cmder, 0, len(calls)), false
	for _, c := range calls {
		c.cmd = nil
		if c.Stores {
			if err := n.refusal(c.Grants); err != nil {
				c.Reply, c.raw, c.Err, c.Rejected = nil, nil, err, true
				continue
			}
		}
		if c.asking {
			cmds = append(cmds, redis.NewCmd(ctx, "asking"))
		}
		view.Lock.Put(c.Args, load)
		load = false
		c.cmd, ack = redis.NewCmd(ctx, c.Args...), ack || c.Ack
		cmds = append(cmds, onceCmd{c.cmd})
	}
	var (
		info  *redis.StringCmd
		acked func() error
	)
	if probe {
		info = redis.NewStringCmd(ctx, "info")
		cmds = append(cmds, info)
	}
	if ack && replicas > 0 {
		var wait redis.Cmder
		wait, acked = n.Wait(ctx, replicas)
		cmds = append(cmds, wait)
	}
	Exec(ctx, via.client, cmds)

	var doubt error
	if probe {
		doubt = n.recheck(info, now, replicas)
	}
	if acked != nil && doubt == nil {
		doubt = acked()
	}
	answered := false
	for _, c := range calls {
		if c.cmd == nil {
			continue
		}
		reply, err := c.cmd.Result()
		if err == nil && reply == nil {
			err = errors.New("a hook on the client skipped the command")
		}
		if err != nil {
			c.fail(err)
			n.suspect()
			continue
		}
		c.Reply, c.raw, c.Err, c.Rejected, answered = reply, nil, nil, false, true
		if c.Ack {
			c.Err = doubt
		}
		if c.Grants > 0 && c.Err == nil {
			c.Err = n.refusal(c.Grants)
		}
	}
	if answered {
		n.mu.Lock()
		n.server.heard = now
		n.mu.Unlock()
		n.listen()
	}
}

// recheck takes an INFO that rode along with calls, and returns an error if
// they were sent on a wrong assumption.
func (n *Node) recheck(info *redis.StringCmd, asked time.Time, replicas int) error {
	switch replaced, _ := n.observe(info, asked); {
	case replaced:
		return errReplaced
	case n.View().Replicas > replicas:
		return errors.New("a new replica has yet to acknowledge the write")
	}
	return nil
}

// A Conn is a client, or one of its connections.
type Conn interface {
	Process(context.Context, redis.Cmder) error
	Pipeline() redis.Pipeliner
	TxPipeline() redis.Pipeliner
}

// Exec sends cmds in one round trip. Each carries its own error.
func Exec(ctx context.Context, conn Conn, cmds []redis.Cmder) {
	if len(cmds) == 1 {
		_ = conn.Process(ctx, cmds[0])
	} else {
		Flush(ctx, conn.Pipeline(), cmds)
	}
}

// Flush sends cmds through pipe. Each carries its own error.
func Flush(ctx context.Context, pipe redis.Pipeliner, cmds []redis.Cmder) {
	_ = pipe.BatchProcess(ctx, cmds...)
	_, err := pipe.Exec(ctx)
	// A hook may fail a pipeline without marking its commands.
	if err != nil && !slices.ContainsFunc(cmds, func(c redis.Cmder) bool { return c.Err() != nil }) {
		for _, c := range cmds {
			c.SetErr(err)
		}
	}
}
