package faults_test

import (
	"slices"
	"time"

	"github.com/latchkey/latchkey/internal/faults"
	"github.com/latchkey/latchkey/internal/redistest"
)

// Each topology starts its servers and lists their faults. One server fails at
// a time, and is back in step before the next does. A replaced primary is
// demoted as soon as its successor is known, well inside the five seconds for
// which a Locker insists on a replica that has vanished.
var topologies = map[faults.Topology]func(*run){
	faults.Single:   single,
	faults.Sentinel: sentinel,
	faults.Cluster:  cluster,
	faults.Quorum:   quorum,
}

func single(r *run) {
	server := redistest.Start(r.t)
	r.nodes = []*redistest.Server{server}
	r.servers = r.nodes
	r.config = faults.Config{Topology: faults.Single, Addrs: []string{server.Addr}}
	r.serverFaults = []fault{
		{"pause the server", func(r *run) { pause(server, r.linger) }},
		{"restart the server empty", func(r *run) {
			killed := faults.Now()
			server.Kill()
			time.Sleep(r.between(0, faults.TTL))
			server.Restart()
			r.wipes = append(r.wipes, faults.Span{From: killed, To: faults.Now()})
		}},
	}
}

func sentinel(r *run) {
	s := redistest.StartSentinel(r.t, 2)
	r.nodes, r.servers = s.Nodes, slices.Concat(s.Nodes, s.Sentinels)
	r.config = faults.Config{Topology: faults.Sentinel, Addrs: redistest.Addrs(s.Sentinels), Master: redistest.MasterName}
	replica := func() *redistest.Server {
		primary := s.Primary()
		return pick(r, slices.DeleteFunc(slices.Clone(s.Nodes), func(n *redistest.Server) bool { return n == primary }))
	}
	r.serverFaults = []fault{
		{"kill the primary", func(*run) {
			old := s.Primary()
			old.Kill()
			s.Rejoin(old)
		}},
		{"SENTINEL FAILOVER", func(*run) {
			old := s.Primary()
			s.Failover()
			s.Rejoin(old)
		}},
		{"pause the primary until it is replaced", func(*run) {
			old := s.Primary()
			pause(old, func() { s.Primary() })
			time.Sleep(faults.TTL) // two primaries take writes
			s.Rejoin(old)
		}},
		{"pause a replica", func(r *run) { pause(replica(), r.linger) }},
		{"kill a replica", func(r *run) {
			node := replica()
			node.Kill()
			r.linger()
			s.Rejoin(node)
		}},
	}
}

func cluster(r *run) {
	c := redistest.StartCluster(r.t, 3, 1)
	r.nodes, r.servers = c.Nodes, c.Nodes
	r.config = faults.Config{Topology: faults.Cluster, Addrs: redistest.Addrs(c.Nodes)}
	// The first eight keys are the contended and the long-held ones.
	number := func() int32 { return r.rng.Int32N(8) }
	key := func() string { return faults.LockKey(number()) }
	rejoin := func(node *redistest.Server, key string) {
		node.AwaitSync(c.Owner(key))
		c.Settle()
	}
	r.serverFaults = []fault{
		{"move a slot", func(r *run) {
			n := number()
			r.note("  of %s", faults.LockKey(n))
			m := c.BeginMigration(faults.LockKey(n), nil)
			r.linger()
			m.MoveKeys(pick(r, []string{faults.LockKey(n), faults.DataKey(n)}))
			r.linger()
			m.Finish()
		}},
		{"CLUSTER FAILOVER", func(*run) { c.Failover(key()) }},
		{"kill a primary", func(*run) {
			key := key()
			old := c.Owner(key)
			old.Kill()
			c.Owner(key)
			old.Restart()
			rejoin(old, key)
		}},
		{"pause a primary until it is replaced", func(*run) {
			key := key()
			old := c.Owner(key)
			pause(old, func() { c.Owner(key) })
			rejoin(old, key)
		}},
		{"pause a node", func(r *run) {
			pause(pick(r, c.Nodes), func() { time.Sleep(r.between(0, faults.TTL*3/2)) })
		}},
		{"kill a replica", func(r *run) {
			key := key()
			node := c.Shard(key)[1]
			node.Kill()
			r.linger()
			node.Restart()
			rejoin(node, key)
		}},
	}
}

func quorum(r *run) {
	r.nodes = []*redistest.Server{redistest.Start(r.t), redistest.Start(r.t), redistest.Start(r.t)}
	r.servers = r.nodes
	r.config = faults.Config{Topology: faults.Quorum, Addrs: redistest.Addrs(r.nodes), Store: redistest.Start(r.t).Addr}
	r.serverFaults = []fault{
		{"pause a node", func(r *run) { pause(pick(r, r.nodes), r.linger) }},
		{"restart a node empty", func(r *run) {
			node := pick(r, r.nodes)
			r.note("  server %d", slices.Index(r.nodes, node))
			node.Kill()
			r.linger()
			node.Restart()
			// A worker that starts next must not meet a node that forgot a live lease.
			time.Sleep(faults.LongTTL)
		}},
	}
}

func pause(server *redistest.Server, while func()) {
	server.Pause()
	while()
	server.Resume()
}

func flushScripts(r *run) {
	for _, node := range r.nodes {
		r.must(node.Client(r.t).ScriptFlush(r.t.Context()).Err())
	}
}
