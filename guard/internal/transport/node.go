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

	briefLink briefLink

	listening atomic.Bool
	wary      atomic.Bool // the server may evict, or has restarted

	mu       sync.Mutex
	server   server
	view     View // zero before the first contact
	relisten context.CancelFunc
}

// A Script is a script with the server's run ID in a comment. Only a Locker
// that has looked at this run of the server can have loaded it, so NOSCRIPT
// tells every other of a restart or a failover, before it is granted anything
// and at no cost to each call.
type Script struct{ source, sha any }

func stamp(source, runID string) Script {
	source += "-- " + runID
	return Script{source, redis.NewScript(source).Hash()}
}

// Put writes the command and the script into the first two of args.
func (s Script) Put(args []any, load bool) {
	if args[0], args[1] = "evalsha", s.sha; load {
		args[0], args[1] = "eval", s.source
	}
}

// A View is what a request assumes about the server.
type View struct {
	Lock, Commit Script
	Replicas     int // that must acknowledge a write
}

// Client returns the node's client.
func (n *Node) Client() redis.UniversalClient { return *n.client.Load() }

// ID returns the run ID of the server, or "" if it is not known.
func (n *Node) ID() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.server.info["run_id"]
}

// View returns what a request that is sent now assumes.
func (n *Node) View() View {
	n.mu.Lock()
	defer n.mu.Unlock()
	view := n.view
	if view.Replicas = n.net.Replicas; view.Replicas < 0 {
		view.Replicas = n.server.required(time.Now())
	}
	return view
}

// Known reports whether the server has been probed.
func (v View) Known() bool { return v.Lock.sha != nil }

// Settling reports whether a replica that has gone is still being waited for.
func (n *Node) Settling() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.net.Replicas < 0 && n.server.required(time.Now()) > len(n.server.inStep)
}

// Wait returns a WAIT for the replicas, and a function that reads its result.
func (n *Node) Wait(ctx context.Context, replicas int) (redis.Cmder, func() error) {
	cmd := redis.NewIntCmd(ctx, "wait", replicas, ackWait)
	return Once{cmd}, func() error {
		err := unacknowledged(cmd.Val(), replicas, cmd.Err())
		if err == nil && n.Settling() {
			err = errors.New("a replica has left, and may be the new primary (see guard.WithReplicas)")
		}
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
	if replaced || !n.view.Known() {
		n.view = View{Lock: stamp(n.net.LockScript, in["run_id"]), Commit: stamp(n.net.CommitScript, in["run_id"])}
		if n.relisten != nil {
			n.relisten()
		}
	}
	return replaced, nil
}

// Probe looks at the server.
func (n *Node) Probe() error {
	asked := time.Now()
	if _, err := n.observe(n.Client().Info(n.net.ctx), asked); err != nil {
		return err
	}
	n.shareGrace()
	return nil
}

// shareGrace finds out when any Locker first saw this primary with these
// replicas, so that new processes do not each wait out the grace.
func (n *Node) shareGrace() {
	const kept = 30 * 24 * time.Hour
	n.mu.Lock()
	in := n.server.info
	short := n.net.Replicas < 0 && !n.server.shortAt.IsZero() && len(n.server.inStep) == in.int("connected_slaves") && in["cluster_enabled"] != "1"
	// A replica cannot come back without another sync.
	key := n.net.Marker + in["run_id"] + ":" + strconv.Itoa(in.syncs()) + ":" + in["connected_slaves"]
	n.mu.Unlock()
	if !short {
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
	if err := n.Probe(); err != nil {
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
		view.Lock.Put(c.Args, load)
		load = false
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
	Exec(ctx, via.client, cmds)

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
