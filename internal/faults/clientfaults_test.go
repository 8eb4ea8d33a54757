package faults_test

import (
	"syscall"
	"time"

	"github.com/latchkey/latchkey/internal/faults"
	"github.com/latchkey/latchkey/internal/relay"
)

// fault breaks something, waits, and repairs it.
type fault struct {
	name string
	run  func(*run)
}

// clientFault hits one worker or its network, and can last while another fault runs.
type clientFault struct {
	name  string
	start func(*run, *worker) (heal func())
}

func (f clientFault) begin(r *run) (heal func()) {
	w := pick(r, r.workers)
	r.faults++
	r.note("worker %d: %s", w.config.ID, f.name)
	return f.start(r, w)
}

var (
	pauseWorker = clientFault{"pause", func(r *run, w *worker) func() {
		r.must(w.proc.Signal(syscall.SIGSTOP))
		return func() { r.must(w.proc.Signal(syscall.SIGCONT)) }
	}}
	stallRequests = network("stall requests", func(l *relay.Relay) { l.Stall(relay.Requests) })
	stallWrites   = network("stall writes", func(l *relay.Relay) { l.Stall(relay.Requests, relay.Containing(faults.ValuePrefix)) })

	clientFaults = []clientFault{
		pauseWorker,
		stallRequests,
		stallWrites,
		network("stall replies", func(l *relay.Relay) { l.Stall(relay.Replies) }),
		network("drop requests", func(l *relay.Relay) { l.Swallow(relay.Requests) }),
		network("drop replies", func(l *relay.Relay) { l.Swallow(relay.Replies) }),
		network("drop pushes", func(l *relay.Relay) { l.Swallow(relay.Replies, relay.Subscribers()) }),
		network("delay requests", func(l *relay.Relay) { l.Delay(relay.Requests, faults.TTL/4) }),
		network("delay replies", func(l *relay.Relay) { l.Delay(relay.Replies, faults.TTL/4) }),
		network("cut at script replies", func(l *relay.Relay) { l.CutAt(relay.Replies, relay.Containing("eval")) }),
		network("cut and refuse", func(l *relay.Relay) {
			l.Refuse()
			l.Cut()
		}),
	}
)

// network applies a fault to all of a worker's relays or, as often, to some.
func network(name string, apply func(*relay.Relay)) clientFault {
	return clientFault{name, func(r *run, w *worker) func() {
		all, surely := r.rng.IntN(2) == 0, r.rng.IntN(len(r.nodes))
		for i, link := range w.relays {
			if r.rng.IntN(2) == 0 || all || i == surely {
				r.note("  to server %d", i)
				apply(link)
			}
		}
		return func() {
			for _, link := range w.relays {
				link.Heal()
			}
		}
	}}
}

// killWorker never overlaps a server's fault: a Locker that is new to a server
// cannot know that it has lost its data or a replica.
func killWorker(r *run) {
	w := pick(r, r.workers)
	r.note("  worker %d", w.config.ID)
	w.proc.Kill()
	time.Sleep(r.between(0, faults.TTL))
	r.spawn(w)
}
