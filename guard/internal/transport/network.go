// Package transport carries script calls to Redis: it batches them, routes
// them in a cluster, waits for replicas, watches for servers that may forget,
// and listens for pushes.
package transport

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// Policy is what a Locker demands of its servers.
type Policy struct {
	Replicas      int // negative for every healthy one
	AllowEviction bool
	TTL           time.Duration // the default lease
	Logger        func() *slog.Logger
	// Quiet marks a context so that the client's own tracing skips it.
	Quiet func(context.Context) context.Context
}

// Config connects a Network to the layer above.
type Config struct {
	Policy
	LockScript, CommitScript string
	Channel                  string
	Marker                   string // starts the name of a key that Lockers may share a fact through
	// Batch sends Ops, and passes brief on to Run. The Node is nil if it is not known yet.
	Batch     func(n *Node, ops []proto.Op, brief bool)
	Message   func(payload string)
	Listening func(bool)
}

type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
	Options() *redis.ClusterOptions
}

// IsCluster reports whether client is, or embeds, a cluster client.
func IsCluster(client redis.UniversalClient) bool {
	_, ok := client.(clusterClient)
	return ok
}

// A Network is the servers behind one client.
type Network struct {
	Config
	ctx   context.Context // for requests
	open  context.Context // ends at Close
	close context.CancelFunc
	group sync.WaitGroup

	warnInfo, warnPush sync.Once

	only     *Node // unless it is a cluster
	cluster  clusterClient
	mapped   atomic.Bool             // the client has loaded its slot map, so asking it does no I/O
	recent   [8]atomic.Pointer[Node] // saves a lock and a lookup for each Op
	next     atomic.Uint32
	unrouted *Batcher // for Ops whose node is not known yet

	mu    sync.Mutex
	nodes map[string]*Node
	owned []*redis.Client

	listenMu  sync.Mutex
	listeners int
}

// New returns a Network. It does no I/O.
func New(client redis.UniversalClient, cfg Config) *Network {
	w := &Network{Config: cfg, ctx: cfg.Quiet(context.Background()), nodes: map[string]*Node{}}
	w.open, w.close = context.WithCancel(w.ctx)
	if w.cluster, _ = client.(clusterClient); w.cluster == nil {
		w.only = w.node("", client)
	} else {
		w.unrouted = NewBatcher(&w.group, func(ops []proto.Op, _ bool) { cfg.Batch(nil, ops, false) })
	}
	return w
}

// IsCluster reports whether keys must share a slot to share a command.
func (w *Network) IsCluster() bool { return w.cluster != nil }

// Submit queues each Op for its key's node. It does not block. If the caller is
// idle it may instead return a function with which the caller must send them.
func (w *Network) Submit(ops []proto.Op, idle bool) (send func()) {
	for len(ops) > 0 {
		n, count := w.only, len(ops)
		if n == nil {
			if count = 1; ops[0].Key == ops[len(ops)-1].Key && len(ops) <= smallBatch {
				count = len(ops)
			}
			if w.mapped.Load() {
				n, _ = w.Resolve(ops[0].Key)
			}
		}
		if n == nil {
			w.unrouted.Submit(ops[:count])
		} else if send = n.lend(ops, idle && count == len(ops)); send == nil {
			n.Submit(ops[:count])
		}
		ops = ops[count:]
	}
	return send
}

// node returns the Node at addr. With no client it makes one of its own: a
// node that is importing its first slot is not in the cluster client's map.
func (w *Network) node(addr string, client redis.UniversalClient) *Node {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.nodes[addr]
	if n == nil {
		n = &Node{net: w}
		n.Batcher = NewBatcher(&w.group, func(ops []proto.Op, brief bool) { w.Batch(n, ops, brief) })
		w.nodes[addr] = n
		if client == nil {
			o := w.cluster.Options()
			own := o.NewClient(&redis.Options{
				Addr: addr, Dialer: o.Dialer, OnConnect: o.OnConnect, TLSConfig: o.TLSConfig, Protocol: o.Protocol,
				Username: o.Username, Password: o.Password, CredentialsProvider: o.CredentialsProvider,
				CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
			})
			client, w.owned = own, append(w.owned, own)
		}
	}
	if old := n.client.Load(); client != nil && (old == nil || *old != client) {
		n.client.Store(new(client))
	}
	return n
}

// Resolve returns the Node that the client believes has key. The client is
// asked every time, since it is the one that hears of a failover.
func (w *Network) Resolve(key string) (*Node, error) {
	if w.only != nil {
		return w.only, nil
	}
	client, err := w.cluster.MasterForKey(w.ctx, key)
	if err != nil {
		err, _ = Explain(err)
		return nil, err
	}
	for i := range w.recent {
		if n := w.recent[i].Load(); n != nil && n.Client() == redis.UniversalClient(client) {
			return n, nil
		}
	}
	w.mapped.Store(true)
	n := w.node(client.Options().Addr, client)
	w.recent[w.next.Add(1)%uint32(len(w.recent))].Store(n)
	return n, nil
}

// Redirect learns from an error that from gave for key. It returns the Node to
// try instead, if any, and whether that must be told ASKING first.
func (w *Network) Redirect(from redis.UniversalClient, key string, err error) (to *Node, asking bool) {
	if w.cluster == nil || err == nil {
		return nil, false
	}
	if addr, ok := redis.IsAskError(err); ok {
		return w.node(addr, nil), true
	}
	addr, moved := redis.IsMovedError(err)
	if moved || !fromServer(err) || redis.IsClusterDownError(err) || redis.IsReadOnlyError(err) {
		w.cluster.ReloadState(w.ctx)
	}
	if moved {
		return w.node(addr, nil), false
	}
	// The cluster client closes its client for a node that has left its map.
	if errors.Is(err, redis.ErrClosed) {
		if n, _ := w.Resolve(key); n != nil && n.Client() != from {
			return n, false
		}
	}
	return nil, false
}

// Run sends calls to n, and follows a cluster's redirections. If it must be
// brief it makes one short attempt, and leaves whatever fails to be sent again.
func (w *Network) Run(n *Node, calls []*Call, brief bool) {
	if !brief {
		w.run(n, calls, 3)
		return
	}
	n.send(n.brief(), calls, false)
	for _, c := range calls {
		if c.raw != nil && proto.IsUnfit(c.Err) {
			c.Err = errors.Unwrap(c.Err) // a worker can tell whether it really is
		}
	}
}

func (w *Network) run(n *Node, calls []*Call, hops int) {
	from := n.Client()
	n.run(calls)
	if w.cluster == nil {
		return
	}
	redirected := map[*Node][]*Call{}
	for _, c := range calls {
		if to, asking := w.Redirect(from, c.Key, c.raw); to != nil {
			c.asking, c.Err, c.Rejected = asking, ErrMoving, true
			redirected[to] = append(redirected[to], c)
		}
	}
	for to, calls := range redirected {
		if hops > 0 {
			w.run(to, calls, hops-1)
		}
	}
}

// ErrMoving is the error of a request that was redirected too often.
var ErrMoving = errors.New("the key's slot is being moved")

// Check reports whether every primary can grant locks now.
func (w *Network) Check() error {
	if w.only != nil {
		return w.only.Check()
	}
	return w.cluster.ForEachMaster(w.ctx, func(_ context.Context, c *redis.Client) error {
		return w.node(c.Options().Addr, c).Check()
	})
}

func (w *Network) countListener(delta int) {
	w.listenMu.Lock()
	defer w.listenMu.Unlock()
	// In a cluster a message reaches every node, so any one listener hears it.
	w.listeners += delta
	w.Listening(w.listeners > 0)
}

// Close finishes what is queued, and waits for every goroutine.
func (w *Network) Close() {
	w.close()
	if w.unrouted != nil {
		w.unrouted.Close()
	}
	w.mu.Lock()
	for _, n := range w.nodes {
		n.Close()
	}
	w.mu.Unlock()
	w.group.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.owned {
		_ = c.Close()
	}
}
