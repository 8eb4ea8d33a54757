package relay

import (
	"bytes"
	"slices"
	"time"
)

// Direction says which way the traffic goes that a fault hits.
type Direction uint8

// The directions. Pushed messages count as replies.
const (
	Requests Direction = 1 << iota
	Replies
	Both = Requests | Replies
)

// Filter narrows a fault. Where there are several, all must match.
type Filter func(l *link, chunk []byte) bool

// Subscribers matches a connection from its first SUBSCRIBE on.
func Subscribers() Filter {
	return func(l *link, _ []byte) bool { return l.subscriber }
}

// Containing matches a chunk that contains text, and the replies to a request
// that did. Case matters: go-redis sends command names in lower case.
func Containing(text string) Filter {
	want := []byte(text)
	return func(l *link, chunk []byte) bool {
		return bytes.Contains(chunk, want) || bytes.Contains(l.lastRequest, want)
	}
}

// Not matches what f does not.
func Not(f Filter) Filter {
	return func(l *link, chunk []byte) bool { return !f(l, chunk) }
}

type fault struct {
	dir     Direction
	filters []Filter

	swallow, stall, cut bool
	delay               time.Duration
}

// Swallow discards traffic. TCP leaves no gaps, so a connection that has lost a
// chunk stays silent in that direction even after Heal. Only subscribers
// recover, having missed some messages.
func (r *Relay) Swallow(dir Direction, filters ...Filter) {
	r.add(fault{dir: dir, filters: filters, swallow: true})
}

// Stall holds traffic, and all that follows it on its connection, until Heal.
// A held request is delivered even if its client has hung up since.
func (r *Relay) Stall(dir Direction, filters ...Filter) {
	r.add(fault{dir: dir, filters: filters, stall: true})
}

// Delay delivers each chunk d after it arrived, without limiting throughput.
// Delay(Both, d) adds 2d to a round trip.
func (r *Relay) Delay(dir Direction, d time.Duration, filters ...Filter) {
	r.add(fault{dir: dir, filters: filters, delay: d})
}

// CutAt closes a connection in place of delivering a chunk. With Replies, the
// server has done the work and the client sees EOF.
func (r *Relay) CutAt(dir Direction, filters ...Filter) {
	r.add(fault{dir: dir, filters: filters, cut: true})
}

// Cut closes the open connections and discards what they hold. Clients may
// connect again unless the relay refuses.
func (r *Relay) Cut(filters ...Filter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.links {
		if l.matches(filters, nil) {
			l.close()
		}
	}
}

// Refuse closes new connections at once. It leaves open ones alone.
func (r *Relay) Refuse() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusing = true
}

// Heal ends all faults and delivers what was stalled.
func (r *Relay) Heal() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults, r.refusing = nil, false
	close(r.healed)
	r.healed = make(chan struct{})
}

func (r *Relay) add(f fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f.filters = slices.Clone(f.filters)
	r.faults = append(r.faults, f)
}

// judge counts a chunk and decides its fate; ok is false if it goes no further.
func (r *Relay) judge(l *link, dir Direction, data []byte) (c chunk, ok bool) {
	c = chunk{data: data, due: time.Now()}
	r.mu.Lock()
	defer r.mu.Unlock()
	l.observe(dir, data, &r.stats)

	hit, lost := false, l.silenced&dir != 0
	for _, f := range r.faults {
		if f.dir&dir == 0 || !l.matches(f.filters, data) {
			continue
		}
		hit = true
		lost = lost || f.swallow || f.cut
		c.due = c.due.Add(f.delay)
		switch {
		case f.stall:
			c.heldUntil = r.healed
		case f.cut:
			l.close()
		case f.swallow && !l.subscriber:
			l.silenced |= dir
		}
	}
	if hit {
		r.stats.Faulted++
	}
	return c, !lost
}
