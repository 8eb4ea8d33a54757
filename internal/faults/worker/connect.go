package main

import (
	"context"
	"fmt"
	"net"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/faults"
)

// connect sets the worker's Locker and store, and returns the Locker's clients.
func (w *worker) connect() []redis.UniversalClient {
	// Workers differ in protocol, and in whether a read gives up before a lease ends.
	opts := redis.UniversalOptions{
		Addrs:       w.Addrs,
		MasterName:  w.Master,
		Dialer:      w.dial,
		Protocol:    2 + w.ID/2%2,
		ReadTimeout: []time.Duration{faults.TTL * 4 / 5, 3 * faults.TTL}[w.ID%2],
	}
	// After an empty restart a Locker waits out the longest lease it knows of.
	ttl := guard.WithTTL(faults.LongTTL)

	var (
		clients []redis.UniversalClient
		err     error
	)
	if w.Topology == faults.Quorum {
		for _, addr := range w.Addrs {
			opts.Addrs = []string{addr}
			clients = append(clients, redis.NewUniversalClient(&opts))
		}
		w.locker, err = guard.NewQuorum(clients, ttl)
		w.store = fencedStore{redis.NewClient(&redis.Options{Addr: w.Store, MaxRetries: -1})}
	} else {
		clients = append(clients, redis.NewUniversalClient(&opts))
		w.locker, err = guard.New(clients[0], ttl)
		w.store = commitStore{clients[0]}
	}
	check(err)
	check(eventually(func() error { return w.locker.Ping(context.Background()) }))
	return clients
}

// dial sends every connection through a relay, also those to addresses that the
// client learns from a Sentinel or a Cluster node.
func (w *worker) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	relay, ok := w.Relays[addr]
	if !ok {
		return nil, fmt.Errorf("no relay to %s", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, relay)
}

// leftovers looks while the clients are still open, since closing them would
// clean up after a Locker that had not.
func leftovers(clients []redis.UniversalClient) error {
	var stacks strings.Builder
	if err := pprof.Lookup("goroutine").WriteTo(&stacks, 2); err != nil {
		return err
	}
	for stack := range strings.SplitSeq(stacks.String(), "\n\n") {
		if strings.Contains(stack, "latchkey/guard") {
			return fmt.Errorf("a goroutine outlived Shutdown:\n%s", stack)
		}
	}
	for _, client := range clients {
		if stats := client.PoolStats(); stats.TotalConns != stats.IdleConns || stats.PubSubStats.Active != 0 {
			return fmt.Errorf("a connection is still in use after Shutdown: %+v", *stats)
		}
	}
	return nil
}
