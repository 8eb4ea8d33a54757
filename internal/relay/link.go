package relay

import (
	"bytes"
	"context"
	"net"
	"slices"
	"time"
)

// link is one client's connection.
type link struct {
	cut    context.CancelFunc
	client net.Conn

	// Observations, guarded by Relay.mu.
	subscriber  bool
	answered    bool // a reply has come since lastRequest
	lastRequest []byte
	silenced    Direction
}

type chunk struct {
	data      []byte
	due       time.Time
	heldUntil <-chan struct{} // nil unless stalled
}

// close takes effect for the client before it returns.
func (l *link) close() {
	l.cut()
	_ = l.client.Close()
}

func (l *link) matches(filters []Filter, data []byte) bool {
	return !slices.ContainsFunc(filters, func(f Filter) bool { return !f(l, data) })
}

func (l *link) observe(dir Direction, data []byte, stats *Stats) {
	if dir == Replies {
		stats.ReplyBytes += len(data)
		l.answered = true
		return
	}
	stats.RequestBytes += len(data)
	if l.answered {
		stats.RoundTrips++
	}
	l.answered, l.lastRequest = false, data
	l.subscriber = l.subscriber ||
		bytes.Contains(data, []byte("subscribe\r\n")) || bytes.Contains(data, []byte("SUBSCRIBE\r\n"))
}

// pump carries one direction until src has ended and all is delivered, or the
// link is cut. Reading goes on while a chunk waits, so delays overlap.
func (r *Relay) pump(ctx context.Context, l *link, dir Direction, src, dst net.Conn) {
	queue := make(chan chunk, 256)
	r.wg.Go(func() {
		defer close(queue)
		buf := make([]byte, 64<<10)
		for {
			n, err := src.Read(buf)
			if err != nil {
				return
			}
			if c, ok := r.judge(l, dir, bytes.Clone(buf[:n])); ok {
				queue <- c
			}
		}
	})

	var clock alarm
	defer clock.close()
	for c := range queue {
		if c.heldUntil != nil {
			select {
			case <-c.heldUntil:
			case <-ctx.Done():
			}
		}
		if wait := time.Until(c.due); wait > 0 && ctx.Err() == nil {
			clock.sleep(ctx, wait)
		}
		if ctx.Err() == nil {
			_, _ = dst.Write(c.data) // the opposite pump notices a peer that is gone
		}
	}
}
