package faults_test

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/faults"
	"github.com/latchkey/latchkey/internal/redistest"
)

// run is one topology under test, with its workers.
type run struct {
	t   *testing.T
	rng *rand.Rand
	bin string
	dir string

	// Set by the topology.
	config       faults.Config
	nodes        []*redistest.Server // those that hold locks
	servers      []*redistest.Server // the nodes, then any Sentinels
	serverFaults []fault

	workers   []*worker
	histories []string
	wipes     []faults.Span
	journal   []string

	operations, faults int
	slowestRecovery    time.Duration
}

// startRun starts the servers and four workers.
func startRun(t *testing.T, topology func(*run), bin string) *run {
	t.Helper()
	stream := crc32.ChecksumIEEE([]byte(t.Name())) // so that topologies differ in schedule
	r := &run{t: t, rng: rand.New(rand.NewPCG(*seed, uint64(stream))), dir: t.ArtifactDir()}
	topology(r)
	r.bin, r.config.Seed = bin, *seed
	// Resting leaves the servers and relays a share of a small machine.
	if r.config.Rest = 40 * time.Millisecond; *long {
		r.config.Rest = 5 * time.Millisecond
	}
	t.Cleanup(func() {
		journal := strings.Join(r.journal, "\n")
		if t.Failed() {
			t.Logf("schedule for -seed %d (-artifacts keeps all logs):\n%s", *seed, journal)
		}
		r.must(os.WriteFile(filepath.Join(r.dir, "schedule.log"), []byte(journal), 0o600))
		for i, server := range r.servers {
			r.must(os.WriteFile(filepath.Join(r.dir, fmt.Sprintf("server-%d.log", i)), []byte(server.Log()), 0o600))
		}
	})
	for range 4 {
		r.addWorker()
	}
	r.must(r.command(faults.Mark))
	return r
}

// inject runs a fault, a worker's fault, or the first during the second, and
// returns once every worker has recovered.
func (r *run) inject(f fault, cover *clientFault) error {
	time.Sleep(r.between(100*time.Millisecond, 500*time.Millisecond))
	heal := func() {}
	if cover != nil {
		heal = cover.begin(r)
	}
	if f.run == nil {
		r.linger()
	} else {
		r.faults++
		r.note("%s", f.name)
		f.run(r)
	}
	heal()
	r.note("healed")

	healed, before := time.Now(), r.operations
	err := r.command(faults.Mark)
	r.note("recovered in %v, after %d operations", time.Since(healed).Round(time.Millisecond), r.operations-before)
	r.slowestRecovery = max(r.slowestRecovery, time.Since(healed))
	return err
}

// history kills the workers, so that the files are of one moment, and returns
// the calls that they recorded.
func (r *run) history() []faults.Call {
	for _, w := range r.workers {
		w.proc.Kill()
	}
	var calls []faults.Call
	for _, path := range r.histories {
		some, err := faults.ReadHistory(path)
		r.must(err)
		calls = append(calls, some...)
	}
	return calls
}

// leftovers reports lock keys and subscriptions that outlive the workers' Lockers.
func (r *run) leftovers() error {
	var errs []error
	// What a killed worker or a late request left may take one lease to expire.
	expired := time.Now().Add(faults.LongTTL + time.Second)
	for _, node := range r.nodes {
		client := node.Client(r.t)
		for {
			keys, err := client.Keys(r.t.Context(), "*").Result()
			r.must(err)
			channels, err := client.PubSubChannels(r.t.Context(), "*").Result()
			r.must(err)
			left := slices.DeleteFunc(append(keys, channels...), func(name string) bool {
				return strings.HasPrefix(name, "data:") || strings.HasPrefix(name, "latchkey:fence") || name == "__sentinel__:hello"
			})
			if len(left) == 0 {
				break
			}
			if time.Now().After(expired) {
				errs = append(errs, fmt.Errorf("keys or channels left on %s: %q", node.Addr, left))
				break
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	return errors.Join(errs...)
}

func (r *run) note(format string, args ...any) {
	r.journal = append(r.journal, fmt.Sprintf("%v ", faults.Now())+fmt.Sprintf(format, args...))
}

func (r *run) between(lo, hi time.Duration) time.Duration {
	return lo + time.Duration(r.rng.Int64N(int64(hi-lo)))
}

// linger lets a fault last; two times in three, for longer than a lease.
func (r *run) linger() { time.Sleep(r.between(faults.TTL/4, faults.TTL*5/2)) }

func (r *run) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func pick[T any](r *run, from []T) T { return from[r.rng.IntN(len(from))] }
