package transport

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// ackWait is how long WAIT may block, in milliseconds.
const ackWait = 500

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

// InCluster reports whether the server has said that it is part of a cluster.
func (n *Node) InCluster() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.server.info["cluster_enabled"] == "1"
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
