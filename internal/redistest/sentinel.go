package redistest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name under which Sentinels know their primary.
const MasterName = "latchkey"

// Sentinel is a primary and its replicas, watched by three Sentinels that
// replace a primary after 1.5 s of silence.
type Sentinel struct {
	// Nodes are the data servers. The first starts as the primary.
	Nodes []*Server
	// Sentinels are the watchers.
	Sentinels []*Server

	t TB
}

// StartSentinel returns once every Sentinel could promote any replica.
func StartSentinel(t TB, replicas int) *Sentinel {
	t.Helper()
	primary := Start(t)
	s := &Sentinel{t: t, Nodes: []*Server{primary}}
	for range replicas {
		s.Nodes = append(s.Nodes, StartReplica(t, primary))
	}
	s.Sentinels = []*Server{newServer(t), newServer(t), newServer(t)}
	for i, watcher := range s.Sentinels {
		var conf bytes.Buffer
		fmt.Fprintf(&conf, "sentinel myid %040d\n", i)
		fmt.Fprintf(&conf, "sentinel monitor %s %s %s 2\n", MasterName, host, primary.port)
		// After a switch a Sentinel may take a second to reach the new primary,
		// and with a shorter limit would fail that one over too.
		fmt.Fprintf(&conf, "sentinel down-after-milliseconds %s 1500\n", MasterName)
		fmt.Fprintf(&conf, "sentinel failover-timeout %s 3000\n", MasterName)
		// Left to gossip, they would need seconds to find each other.
		for j, peer := range s.Sentinels {
			if j != i {
				fmt.Fprintf(&conf, "sentinel known-sentinel %s %s %s %040d\n", MasterName, host, peer.port, j)
			}
		}
		must(t, os.WriteFile(watcher.path("sentinel.conf"), conf.Bytes(), 0o600))
		watcher.start(nil, watcher.path("sentinel.conf"), "--sentinel")
	}
	s.awaitReplicas()
	return s
}

// Options returns what a client needs to follow the primary.
func (s *Sentinel) Options() *redis.FailoverOptions {
	return &redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: Addrs(s.Sentinels)}
}

// Client returns a new client that follows the primary, closed at cleanup.
func (s *Sentinel) Client(t TB) *redis.Client {
	c := redis.NewFailoverClient(s.Options())
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Primary waits until all Sentinels name the same running primary, and returns
// it. Once the primary is killed or paused, it therefore waits for the failover.
func (s *Sentinel) Primary() *Server {
	s.t.Helper()
	return s.awaitPrimary(nil)
}

// Failover sends SENTINEL FAILOVER and returns the new primary once all
// Sentinels name it. As in production, the old one goes on taking writes until
// the Sentinels demote it, some ten seconds later; Rejoin is quicker.
func (s *Sentinel) Failover() *Server {
	s.t.Helper()
	old := s.Primary()
	await(s.t, "SENTINEL FAILOVER", func() error {
		// Sent again if Sentinel gives up; refused while one is under way.
		if now, err := s.namedBy(s.Sentinels[0]); err != nil || now != old {
			return err
		}
		err := s.Sentinels[0].admin.Do(context.Background(), "sentinel", "failover", MasterName).Err()
		return errors.Join(errors.New("the primary has not changed"), err)
	})
	return s.awaitPrimary(old)
}

// Rejoin makes a node, running or killed, a replica of the present
// primary, and returns once all replicas are in step and could be promoted.
func (s *Sentinel) Rejoin(node *Server) {
	s.t.Helper()
	primary := s.Primary()
	if node.running() {
		must(s.t, node.admin.Do(context.Background(), "replicaof", host, primary.port).Err())
	} else {
		node.Restart("--replicaof", host, primary.port)
	}
	for _, n := range s.Nodes {
		if n != primary && n.running() {
			n.AwaitSync(primary)
		}
	}
	s.awaitReplicas()
}

func (s *Sentinel) awaitPrimary(not *Server) *Server {
	s.t.Helper()
	var primary *Server
	await(s.t, "the Sentinels to agree on a primary", func() error {
		primary = nil
		for _, watcher := range running(s.Sentinels) {
			named, err := s.namedBy(watcher)
			if err != nil {
				return err
			}
			if named == not || !named.running() || primary != nil && named != primary {
				return fmt.Errorf("%s names %s", watcher.Addr, named.Addr)
			}
			primary = named
		}
		return nil
	})
	return primary
}

func (s *Sentinel) namedBy(watcher *Server) (*Server, error) {
	addr, err := watcher.admin.Do(context.Background(), "sentinel", "get-master-addr-by-name", MasterName).StringSlice()
	if err != nil {
		return nil, err
	}
	return find(s.Nodes, net.JoinHostPort(addr[0], addr[1]))
}

// awaitReplicas waits until each Sentinel sees every running replica as healthy.
func (s *Sentinel) awaitReplicas() {
	s.t.Helper()
	ctx := context.Background()
	await(s.t, "the Sentinels to see the replicas", func() error {
		for _, watcher := range running(s.Sentinels) {
			cmd := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "replicas", MasterName)
			if err := watcher.admin.Process(ctx, cmd); err != nil {
				return err
			}
			healthy := slices.DeleteFunc(cmd.Val(), func(r map[string]string) bool {
				return r["runid"] == "" || strings.Contains(r["flags"], ",")
			})
			if want := len(running(s.Nodes)) - 1; len(healthy) < want {
				return fmt.Errorf("%s sees %d of %d", watcher.Addr, len(healthy), want)
			}
		}
		return nil
	})
}
