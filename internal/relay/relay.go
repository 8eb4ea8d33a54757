// Package relay is a loopback TCP relay that cuts, drops, holds and delays the
// traffic between Redis clients and a server.
//
//	r := relay.Start(t, server.Addr)
//	r.Swallow(relay.Replies, relay.Containing("evalsha"))
//	r.Cut(relay.Subscribers())
//	r.Heal()
//
// Faults add up until Heal. They act on chunks, the bytes of one read, which
// on loopback are one small write of the sender.
package relay

import (
	"context"
	"net"
	"sync"
)

// TB is the part of [testing.TB] that this package uses.
type TB interface {
	Helper()
	Cleanup(fn func())
	Fatalf(format string, args ...any)
}

// Relay forwards connections to one target. It is safe for concurrent use.
type Relay struct {
	// Addr is the host:port that clients dial in place of the target.
	Addr string

	target string
	wg     sync.WaitGroup

	mu       sync.Mutex // guards the fields below and each link's observations
	links    map[*link]struct{}
	faults   []fault
	refusing bool
	healed   chan struct{} // closed and replaced by Heal
	stats    Stats
}

// Stats counts what a Relay has received since it started.
type Stats struct {
	Connections  int // accepted, not counting refused ones
	Open         int // open now
	RequestBytes int
	ReplyBytes   int
	RoundTrips   int // runs of requests with no reply between them, handshakes included
	Faulted      int // chunks that a fault has hit
}

// Start starts a relay to target, which is stopped at cleanup.
func Start(t TB, target string) *Relay {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatalf("relay: %v", err)
	}
	r := &Relay{
		Addr:   listener.Addr().String(),
		target: target,
		links:  map[*link]struct{}{},
		healed: make(chan struct{}),
	}
	ctx, stop := context.WithCancel(context.Background())
	r.wg.Go(func() {
		for {
			client, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			r.wg.Go(func() { r.serve(ctx, client) })
		}
	})
	t.Cleanup(func() {
		stop()
		_ = listener.Close()
		r.wg.Wait()
	})
	return r
}

// Stats returns the counters.
func (r *Relay) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	stats := r.stats
	stats.Open = len(r.links)
	return stats
}

func (r *Relay) serve(ctx context.Context, client *net.TCPConn) {
	defer client.Close()
	ctx, cut := context.WithCancel(ctx)
	defer cut()
	l := &link{cut: cut, client: client, answered: true}
	if !r.admit(l) {
		return
	}
	defer r.forget(l)

	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.target)
	if err != nil {
		return
	}
	server := conn.(*net.TCPConn)
	context.AfterFunc(ctx, func() {
		_ = client.Close()
		_ = server.Close()
	})
	r.wg.Go(func() {
		// What a client sent before it hung up still reaches the server.
		r.pump(ctx, l, Requests, client, server)
		_ = server.CloseWrite()
	})
	r.pump(ctx, l, Replies, server, client)
}

func (r *Relay) admit(l *link) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refusing {
		return false
	}
	r.links[l] = struct{}{}
	r.stats.Connections++
	return true
}

func (r *Relay) forget(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.links, l)
}
