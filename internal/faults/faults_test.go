package faults_test

import (
	"errors"
	"flag"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/faults"
	"github.com/latchkey/latchkey/internal/redistest"
)

var (
	long   = flag.Bool("long", false, "go on until 1,000,000 operations and 500 faults in all")
	rounds = flag.Int("rounds", 1, "how often to inject each kind of fault")
	only   = flag.String("only", "", "inject only the faults whose names match this `regexp`")
	seed   = flag.Uint64("seed", 1, "the seed of the schedule and the workload")
)

func TestLocksHoldUnderFaults(t *testing.T) {
	redistest.Start(t).Kill() // without a server, skip before building
	bin := buildWorker(t)

	var (
		operations, injected atomic.Int64
		all                  sync.WaitGroup
	)
	// Faults are mostly waiting, so the topologies run side by side whatever -parallel says.
	for name, topology := range topologies {
		all.Go(func() {
			t.Run(string(name), func(t *testing.T) {
				r := startRun(t, topology, bin)
				var err error
				for round := 0; err == nil && (round < *rounds || *long && r.short()); round++ {
					err = r.round(round)
				}
				r.finish(err)
				operations.Add(int64(r.operations))
				injected.Add(int64(r.faults))
			})
		})
	}
	all.Wait()
	t.Logf("in all: %d operations, %d faults", operations.Load(), injected.Load())
}

// short reports whether r has yet to do its share of a long run.
func (r *run) short() bool {
	return r.operations < 1_000_000/len(topologies) || r.faults < 500/len(topologies)
}

// round injects each kind of fault once, in random order. Half of the servers'
// faults come while a worker has one of its own.
func (r *run) round(n int) error {
	type step struct {
		fault
		cover *clientFault
	}
	steps := []step{{fault: fault{"kill a worker", killWorker}}, {fault: fault{"flush the script caches", flushScripts}}}
	for _, f := range clientFaults {
		steps = append(steps, step{fault{name: f.name}, &f})
	}
	for _, f := range r.serverFaults {
		s := step{fault: f}
		if cover := pick(r, clientFaults); r.rng.IntN(2) == 0 {
			s.cover = &cover
		}
		steps = append(steps, s)
	}
	r.rng.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	for _, s := range steps {
		if *long && n > 0 && !r.short() {
			break
		}
		if !regexp.MustCompile(*only).MatchString(s.name) {
			continue
		}
		if err := r.inject(s.fault, s.cover); err != nil {
			return err
		}
	}
	return nil
}

// finish stops the workers, unless one has already failed with err, and checks
// what they did and what they left.
func (r *run) finish(err error) {
	if err == nil {
		err = r.command(faults.Stop)
	}
	if err == nil {
		err = r.leftovers()
	}
	calls := r.history()
	if err := errors.Join(err, faults.Check(calls, r.wipes)); err != nil {
		r.t.Error(err)
	}

	outcomes := map[faults.Outcome]int{}
	for _, c := range calls {
		outcomes[c.Outcome]++
	}
	r.t.Logf("%d operations (writes: %d confirmed, %d refused, %d unknown), %d faults, slowest recovery %v",
		r.operations, outcomes[faults.Written], outcomes[faults.Refused], outcomes[faults.Unknown],
		r.faults, r.slowestRecovery.Round(time.Millisecond))
	// A history in which nothing was written would pass every check.
	for key := range int32(faults.HotKeys) {
		if !slices.ContainsFunc(calls, func(c faults.Call) bool { return c.Key == key && c.Outcome == faults.Written }) {
			r.t.Errorf("no write under %s was confirmed", faults.LockKey(key))
		}
	}
}
