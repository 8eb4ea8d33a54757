package transport

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	pingEvery   = 2 * time.Second
	redialAfter = 100 * time.Millisecond
	deniedAfter = 30 * time.Second
)

// listen subscribes to the Locker's channel on this node, unless that is under
// way. A subscription that fails is not tried again until the node next
// answers a request, so one that has left the cluster costs nothing.
func (n *Node) listen() {
	if n.listening.Load() || n.listening.Swap(true) {
		return
	}
	n.net.group.Go(func() {
		ctx, cancel := context.WithCancel(n.net.open)
		defer cancel()
		n.mu.Lock()
		n.relisten = cancel
		n.mu.Unlock()

		pause := time.NewTimer(redialAfter)
		confirmed, err := n.receive(ctx)
		if confirmed {
			n.suspect() // Redis 6.2 can come back with its scripts
		}
		if Denied(err) {
			n.net.warnPush.Do(func() {
				n.net.Logger().Warn("latchkey: the server refuses SUBSCRIBE, so waiters poll and Revoke is noticed at the next renewal", "error", err)
			})
			pause.Reset(deniedAfter)
		}
		select {
		case <-pause.C:
		case <-ctx.Done():
		}
		n.listening.Store(false)
		if confirmed {
			n.net.countListener(-1)
		}
	})
}

// receive reads the connection itself, because go-redis's channel hides
// errors, drops messages, and does not notice a connection that has gone silent.
func (n *Node) receive(ctx context.Context) (confirmed bool, _ error) {
	sub := n.Client().Subscribe(ctx, n.net.Channel)
	closed := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = sub.Close()
		close(closed)
	})
	defer func() {
		if stop() {
			_ = sub.Close()
		} else {
			<-closed
		}
	}()

	for pinged := false; ; {
		msg, err := sub.ReceiveTimeout(ctx, pingEvery)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged {
			pinged, err = true, sub.Ping(ctx)
		} else {
			pinged = false
		}
		if err != nil {
			return confirmed, err
		}
		switch msg := msg.(type) {
		case *redis.Subscription:
			if !confirmed {
				confirmed = true
				n.net.countListener(1)
			}
		case *redis.Message:
			n.net.Message(msg.Payload)
		}
	}
}
