package redistest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// Cluster is a Redis Cluster that replaces a primary after two seconds of
// silence. A restarted node keeps its identity and loses its data.
type Cluster struct {
	// Nodes are all the servers, the first primaries before the first replicas.
	Nodes []*Server

	t   TB
	ids map[*Server]string
}

// StartCluster splits the slots evenly among the primaries and returns once
// every node knows the whole layout and every replica is in step.
func StartCluster(t TB, primaries, replicasEach int, args ...string) *Cluster {
	t.Helper()
	ctx := context.Background()
	c := &Cluster{t: t, ids: map[*Server]string{}}
	for i := range primaries * (1 + replicasEach) {
		node := Start(t, append([]string{
			"--cluster-enabled", "yes", "--cluster-node-timeout", "2000",
			// One shard's trouble stays its own, and replicas stay with their shard.
			"--cluster-require-full-coverage", "no", "--cluster-allow-replica-migration", "no",
			"--cluster-replica-validity-factor", "0",
			// A replica is listed in CLUSTER SLOTS only once something was replicated.
			"--repl-ping-replica-period", "1",
		}, args...)...)
		id, err := node.admin.Do(ctx, "cluster", "myid").Text()
		must(t, err)
		c.ids[node] = id
		must(t, node.admin.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
		if i < primaries {
			must(t, node.admin.ClusterAddSlotsRange(ctx, i*slots/primaries, (i+1)*slots/primaries-1).Err())
		}
		for _, peer := range c.Nodes {
			must(t, node.admin.ClusterMeet(ctx, host, peer.port).Err())
		}
		c.Nodes = append(c.Nodes, node)
	}
	for i, replica := range c.Nodes[primaries:] {
		await(t, "CLUSTER REPLICATE", func() error {
			return replica.admin.ClusterReplicate(ctx, c.ids[c.Nodes[i%primaries]]).Err()
		})
	}
	for i, replica := range c.Nodes[primaries:] {
		replica.AwaitSync(c.Nodes[i%primaries])
	}
	c.Settle()
	return c
}

// Options returns what a client needs to find the Cluster.
func (c *Cluster) Options() *redis.ClusterOptions {
	return &redis.ClusterOptions{Addrs: Addrs(c.Nodes)}
}

// Client returns a new client with go-redis's defaults, closed at cleanup.
func (c *Cluster) Client(t TB) *redis.ClusterClient {
	client := redis.NewClusterClient(c.Options())
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Slot returns key's hash slot.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	slot, err := running(c.Nodes)[0].admin.ClusterKeySlot(context.Background(), key).Result()
	must(c.t, err)
	return int(slot)
}

// Owner waits until all running nodes name the same running primary for key,
// and returns it. Once the owner is killed or paused, it therefore waits for
// the failover.
func (c *Cluster) Owner(key string) *Server {
	c.t.Helper()
	return c.Shard(key)[0]
}

// Shard returns key's Owner followed by its replicas.
func (c *Cluster) Shard(key string) []*Server {
	c.t.Helper()
	slot := c.Slot(key)
	var shard []*Server
	await(c.t, "the nodes to agree on the owner of "+key, func() error {
		shard = nil
		for _, node := range running(c.Nodes) {
			seen, err := c.shardSeenBy(node, slot)
			if err != nil {
				return err
			}
			if !seen[0].running() || shard != nil && shard[0] != seen[0] {
				return fmt.Errorf("%s names %s", node.Addr, seen[0].Addr)
			}
			if shard == nil || node == seen[0] {
				shard = seen
			}
		}
		return nil
	})
	return shard
}

// Failover promotes a replica of key's owner with CLUSTER FAILOVER, and returns it.
func (c *Cluster) Failover(key string) *Server {
	c.t.Helper()
	shard := c.Shard(key)
	if len(shard) < 2 {
		c.t.Fatalf("redistest: the owner of %s has no replica", key)
	}
	heir := shard[1]
	heir.AwaitSync(shard[0])
	ctx := context.Background()
	var asked time.Time
	await(c.t, "CLUSTER FAILOVER", func() error {
		err := contains(heir.admin.Info(ctx, "replication"), "role:master")
		// Soon after another election it gets no votes, and lapses in five seconds.
		if err != nil && time.Since(asked) > 6*time.Second {
			asked, err = time.Now(), errors.Join(err, heir.admin.ClusterFailover(ctx).Err())
		}
		return err
	})
	shard[0].AwaitSync(heir)
	c.Settle()
	return heir
}

// Settle waits until all running nodes are serving, see each other as healthy
// and list the same servers for every slot.
func (c *Cluster) Settle() {
	c.t.Helper()
	ctx := context.Background()
	await(c.t, "the Cluster to settle", func() error {
		var first []string
		for _, node := range running(c.Nodes) {
			layout, err := c.layoutSeenBy(node)
			if err := errors.Join(err, contains(node.admin.ClusterInfo(ctx), "cluster_state:ok")); err != nil {
				return err
			}
			if first == nil {
				first = layout
			} else if !slices.Equal(first, layout) {
				return fmt.Errorf("%s sees %q, another node %q", node.Addr, layout, first)
			}
		}
		return nil
	})
}

// layoutSeenBy returns node's slot table in a form that can be compared.
func (c *Cluster) layoutSeenBy(node *Server) ([]string, error) {
	ranges, err := node.slotRanges()
	if err != nil {
		return nil, err
	}
	var layout []string
	for _, r := range ranges {
		for i, n := range r.Nodes {
			layout = append(layout, fmt.Sprintf("%d-%d %s primary=%t", r.Start, r.End, n.Addr, i == 0))
		}
	}
	slices.Sort(layout)
	table, err := node.admin.ClusterNodes(context.Background()).Result()
	if err != nil {
		return nil, err
	}
	for _, peer := range running(c.Nodes) {
		_, rest, known := strings.Cut(table, " "+peer.Addr+"@")
		line, _, _ := strings.Cut(rest, "\n")
		listed := slices.ContainsFunc(layout, func(entry string) bool { return strings.Contains(entry, peer.Addr) })
		if !known || !listed || strings.Contains(line, "fail") {
			return nil, fmt.Errorf("%s has no healthy place in:\n%s", peer.Addr, table)
		}
	}
	return layout, nil
}

func (c *Cluster) shardSeenBy(node *Server, slot int) ([]*Server, error) {
	ranges, err := node.slotRanges()
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(ranges, func(r redis.ClusterSlot) bool { return r.Start <= slot && slot <= r.End })
	if i < 0 {
		return nil, fmt.Errorf("%s knows no owner of slot %d", node.Addr, slot)
	}
	shard := make([]*Server, len(ranges[i].Nodes))
	for j, n := range ranges[i].Nodes {
		if shard[j], err = c.byID(n.ID); err != nil {
			return nil, err
		}
	}
	return shard, nil
}

func (s *Server) slotRanges() ([]redis.ClusterSlot, error) {
	return s.admin.ClusterSlots(context.Background()).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
}

func (c *Cluster) byID(id string) (*Server, error) {
	for node, known := range c.ids {
		if known == id {
			return node, nil
		}
	}
	return nil, fmt.Errorf("unknown node %s", id)
}
