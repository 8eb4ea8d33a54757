package transport

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// ackWait is how long WAIT may block, in milliseconds.
const ackWait = 500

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
}

func (c *Call) fail(err error) {
	c.Reply, c.raw = nil, err
	c.Err, c.Rejected = Explain(err)
}

// Forbidden reports whether the ACL refused the call as a whole.
func (c *Call) Forbidden() bool { return c.raw != nil && redis.IsPermissionError(c.raw) }

// Once is a command that go-redis does not send again after a network error.
type Once struct{ redis.Cmder }

// NoRetry is how go-redis asks.
func (Once) NoRetry() bool { return true }

// A Node is one primary, or whichever server a failover client points at.
type Node struct {
	*Batcher
	net    *Network
	client atomic.Pointer[redis.UniversalClient]

	listening atomic.Bool
	wary      atomic.Bool // the server may evict, or has restarted

	mu       sync.Mutex
	server   server
	script   *script
	relisten context.CancelFunc
}

// A script is the lock script with the server's run ID in a comment. Only a
// Locker that has looked at this run of the server can have loaded it, so
// NOSCRIPT tells every other of a restart, before it is granted anything and
// at no cost to each call.
type script struct{ source, sha any }

// Client returns the node's client.
func (n *Node) Client() redis.UniversalClient { return *n.client.Load() }

// ID returns the run ID of the server, or "" if it is not known.
func (n *Node) ID() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.server.info["run_id"]
}

// Replicas returns how many replicas must acknowledge a write.
func (n *Node) Replicas() int {
	if n.net.Replicas >= 0 {
		return n.net.Replicas
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.server.required(time.Now())
}

// Settling reports whether a replica that has gone is still being waited for.
func (n *Node) Settling() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.net.Replicas < 0 && n.server.required(time.Now()) > n.server.have
}

// Wait returns a WAIT for the replicas, and a function that reads its result.
func (n *Node) Wait(ctx context.Context, replicas int) (redis.Cmder, func() error) {
	cmd := redis.NewIntCmd(ctx, "wait", replicas, ackWait)
	return Once{cmd}, func() error {
		err := unacknowledged(cmd.Val(), replicas, cmd.Err())
		if err != nil {
			n.suspect()
		}
		return err
	}
}

// suspect makes the next request look at the server again.
func (n *Node) suspect() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.server.probed = time.Time{}
}

// observe takes the result of INFO, and reports whether the server is another.
func (n *Node) observe(cmd *redis.StringCmd, asked time.Time) (replaced bool, _ error) {
	text, err := cmd.Result()
	if err != nil && !Denied(err) {
		return false, err
	}
	in := parseInfo(text)
	if in["run_id"] == "" {
		n.net.warnInfo.Do(func() {
			n.net.Logger().Warn("latchkey: the server does not answer INFO, so its eviction policy, replicas and restarts cannot be checked")
		})
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	replaced = in["run_id"] != n.server.info["run_id"]
	n.server.observe(in, asked, time.Now())
	n.wary.Store(n.server.evicts() != nil || !n.server.emptyAt.IsZero())
	if replaced || n.script == nil {
		source := n.net.Script + "-- " + in["run_id"]
		n.script = &script{source, redis.NewScript(source).Hash()}
		if n.relisten != nil {
			n.relisten()
		}
	}
	return replaced, nil
}

func (n *Node) probe() error {
	asked := time.Now()
	if _, err := n.observe(n.Client().Info(n.net.ctx), asked); err != nil {
		return err
	}
	n.shareGrace()
	return nil
}

// shareGrace finds out when any Locker first saw this primary without a
// replica, so that short-lived processes do not each wait out the grace.
func (n *Node) shareGrace() {
	const kept = time.Hour // as long as Redis shows that it has had a replica, by default
	n.mu.Lock()
	alone := n.net.Replicas < 0 && !n.server.shortAt.IsZero() && n.server.have == 0 && n.server.info["cluster_enabled"] != "1"
	key := n.net.Marker + n.server.info["run_id"] + ":" + strconv.Itoa(n.server.info.syncs())
	n.mu.Unlock()
	if !alone {
		return
	}
	n.Client().SetArgs(n.net.ctx, key, "", redis.SetArgs{Mode: "NX", TTL: kept})
	left := n.Client().PTTL(n.net.ctx, key).Val()
	n.mu.Lock()
	defer n.mu.Unlock()
	if since := time.Now().Add(left - kept); left > 0 && since.Before(n.server.shortAt) {
		n.server.shortAt = since
	}
}

// Check reports whether the server can grant locks now.
func (n *Node) Check() error {
	if err := n.probe(); err != nil {
		err, _ = Explain(err)
		return err
	}
	n.mu.Lock()
	replica := n.server.info["role"] == "slave"
	n.mu.Unlock()
	if replica {
		return errors.New("the server is a read-only replica: connect to its primary")
	}
	return n.refusal(n.net.TTL)
}

// refusal returns why no lease of that length may be granted. Others who lock
// the same key are taken to use that lease, or the default one.
func (n *Node) refusal(lease time.Duration) error {
	if !n.wary.Load() {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.server.evicts(); err != nil && !n.net.AllowEviction {
		return err
	}
	return n.server.recovering(time.Now(), max(lease, n.net.TTL))
}

// run sends calls in one round trip, or in three if the script is missing.
func (n *Node) run(calls []*Call) {
	n.mu.Lock()
	known := n.script != nil && (!n.wary.Load() || n.net.AllowEviction || n.server.evicts() == nil)
	n.mu.Unlock()
	if known {
		n.send(calls, false)
		missing := func(c *Call) bool { return c.raw != nil && redis.HasErrorPrefix(c.raw, "NOSCRIPT") }
		if !slices.ContainsFunc(calls, missing) {
			return
		}
		calls = slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return !missing(c) })
	}
	if err := n.probe(); err != nil {
		for _, c := range calls {
			c.fail(err)
			c.Rejected = true
		}
		return
	}
	n.send(calls, true)
}

func (n *Node) send(calls []*Call, load bool) {
	ctx, now, replicas := n.net.ctx, time.Now(), n.Replicas()
	n.mu.Lock()
	script := n.script
	probe := n.server.info["run_id"] != "" && (load || now.Sub(n.server.probed) > probeEvery)
	if probe {
		n.server.probed = now
	}
	n.mu.Unlock()

	cmds, results, ack := make([]redis.Cmder, 0, len(calls)+2), make([]*redis.Cmd, len(calls)), false
	for i, c := range calls {
		if c.Stores {
			if err := n.refusal(c.Grants); err != nil {
				c.Reply, c.raw, c.Err, c.Rejected = nil, nil, err, true
				continue
			}
		}
		if c.asking {
			cmds = append(cmds, redis.NewCmd(ctx, "asking"))
		}
		if c.Args[0], c.Args[1] = "evalsha", script.sha; load {
			c.Args[0], c.Args[1], load = "eval", script.source, false
		}
		results[i], ack = redis.NewCmd(ctx, c.Args...), ack || c.Ack
		cmds = append(cmds, Once{results[i]})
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
	Exec(ctx, n.Client(), cmds)

	var doubt error
	if probe {
		doubt = n.recheck(info, now, replicas)
	}
	if acked != nil && doubt == nil {
		doubt = acked()
	}
	answered := false
	for i, c := range calls {
		if results[i] == nil {
			continue
		}
		reply, err := results[i].Result()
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
	case n.Replicas() > replicas:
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
