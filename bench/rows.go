package main

import (
	"fmt"
	"slices"
	"time"

	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/latchkey/latchkey/guard"
)

const ms = time.Millisecond

var (
	hot  = cycles{instances: 4, callers: 200, job: getAndSet}
	own  = ownKeys(256)
	lone = ownKeys(1)

	ours    = variant("latchkey", latchkey(nil), nil)
	ceiling = variant("mutex", mutex(), nil)
	commit  = variant("latchkey/commit", latchkey(nil), cycles{instances: 4, callers: 200, job: getAndCommit})
	traced  = variant("latchkey/traced", sampled(), nil)
	noop    = variant("latchkey/noop", latchkey([]guard.LockerOption{
		guard.WithTracerProvider(tracenoop.NewTracerProvider()), guard.WithMeterProvider(metricnoop.NewMeterProvider()),
	}), nil)
	unacknowledged = variant("latchkey/no-acks", latchkey([]guard.LockerOption{guard.WithReplicas(0)}), nil)

	versusPeers = compare(rate, "latchkey", bestPeer)
	versusMutex = compare(rate, "latchkey", "mutex")
	hotTargets  = []target{versusMutex.atLeast(0.9), versusPeers.atLeast(1.8), compare(rate, "latchkey/commit", "latchkey").atLeast(0.85)}
)

func catalog() []row { return slices.Concat(hotRows(), ownRows(), scaleRows(), otherRows()) }

func hotRows() []row {
	return []row{
		// A starved waiter shows only in a run that is longer than its wait.
		{name: "hot", title: "One key, 4 Lockers x 50 callers", topology: single, workload: hot, length: 3,
			contenders: contendedPeers(ours, commit, traced, ceiling),
			targets: append(slices.Clone(hotTargets),
				compare(p99Wait, "latchkey", bestPeer).atMost(0.1), compare(rate, "latchkey/traced", "latchkey").atLeast(0.8))},
		{name: "hot-1ms", title: "One key, 4 x 50, 1 ms round trip", topology: distant(ms), workload: hot,
			contenders: contendedPeers(ours, commit, ceiling), targets: hotTargets},
		{name: "hot-cluster", title: "One key, 4 x 50, Cluster", topology: cluster, workload: hot,
			contenders: contendedPeers(ours, ceiling), targets: []target{versusMutex.atLeast(0.85), versusPeers}},
		{name: "lockers-8", title: "One key, 8 Lockers of one caller", topology: single, workload: lockers(8),
			contenders: contendedPeers(ours), targets: []target{versusPeers.atLeast(1)}},
		{name: "lockers-50", title: "One key, 50 Lockers of one caller", topology: single, workload: lockers(50),
			contenders: contendedPeers(ours), targets: []target{versusPeers}},
		{name: "lockers-200", title: "One key, 200 Lockers of one caller", topology: single, workload: lockers(200),
			contenders: contendedPeers(ours, variant("latchkey/8", latchkey(nil), lockers(8))),
			targets:    []target{compare(rate, "latchkey", "latchkey/8").atLeast(0.7), versusPeers}},
		{name: "http", title: "Flash sale through chi, 200 wrk connections", topology: single,
			workload:   cycles{instances: 4, callers: 200, job: getAndSet, overHTTP: true},
			contenders: contendedPeers(ours, ceiling), targets: []target{versusPeers.atLeast(1.8), versusMutex}},
	}
}

func ownRows() []row {
	return []row{
		{name: "own", title: "256 callers on their own keys", topology: single, workload: own, contenders: parallelPeers(ours),
			targets: []target{versusPeers.atLeast(2), compare(rate, "latchkey", "redsync").atLeast(5)}},
		{name: "own-1ms", title: "256 own keys, 1 ms round trip", topology: distant(ms), workload: own,
			contenders: parallelPeers(ours), targets: []target{versusPeers.atLeast(1)}},
		{name: "own-cluster", title: "256 own keys, Cluster", topology: cluster, workload: own,
			contenders: parallelPeers(ours), targets: []target{versusPeers.atLeast(1)}},
		{name: "own-telemetry", title: "256 own keys, no SDK beside no-op providers", topology: single, workload: own, length: 0.5, repeat: 4,
			contenders: []contender{ours, noop}, targets: []target{compare(rate, "latchkey", "latchkey/noop").atLeast(0.97)}},
		// The scheduler moves a lone caller's rate by a third from one run to the next.
		{name: "lone", title: "One caller, no contention", topology: single, workload: lone, length: 0.15, repeat: 7,
			contenders: lonePeers(ours, traced), targets: []target{versusPeers.atLeast(0.9),
				compare(roundTrips, "latchkey", "").atMost(2), compare(roundTrips, "latchkey/traced", "").atMost(2)}},
	}
}

func scaleRows() []row {
	return []row{
		{name: "held", title: "100,000 locks held for three leases", topology: single, workload: held{100_000, 10 * time.Second}, repeat: once,
			contenders: []contender{ours}, targets: []target{
				compare(lost, "latchkey", "").atMost(0), compare(heapEach, "latchkey", "").atMost(1023),
				compare(goroutines, "latchkey", "").atMost(100), compare(redisLoad, "latchkey", "").atMost(10)}},
		// The hold is long enough to take in a renewal.
		{name: "waiters", title: "10,000 waiters on one key", topology: single, workload: waiting{10_000, 6 * time.Second}, repeat: once,
			contenders: []contender{ours, variant("latchkey/10", latchkey(nil), waiting{10, 6 * time.Second})},
			targets:    []target{compare(commands, "latchkey", "latchkey/10").atMost(1.1), compare(connections, "latchkey", "latchkey/10").atMost(1)}},
		crowdRow("shared", "5,000 readers of one key", 5000, shared),
		crowdRow("semaphore", "A semaphore of 1,000", 1000, limit),
	}
}

func limit(n int) guard.Option { return guard.WithLimit(n) }
func shared(int) guard.Option  { return guard.Shared() }

// crowdRow compares n holders with 10: as one caller beside holders that stay, and with all of them calling.
func crowdRow(name, title string, n int, mode func(n int) guard.Option) row {
	r := row{name: name, title: title, topology: single}
	for _, kind := range []string{"holding", "calling"} {
		for _, n := range []int{n, 10} {
			w := cycles{instances: 4, callers: n}
			if kind == "holding" {
				w = cycles{instances: 4, callers: 1, holders: n - 1, standing: []guard.Option{mode(n)}}
			}
			r.contenders = append(r.contenders, variant(fmt.Sprintf("latchkey/%d-%s", n, kind), latchkey(nil, mode(n)), w))
		}
		pair := r.contenders[len(r.contenders)-2:]
		r.targets = append(r.targets, compare(cycleTime, pair[0].name, pair[1].name).atMost(2))
	}
	return r
}

// otherRows have no targets. They show whether tuning for the rows above cost something elsewhere.
func otherRows() []row {
	multi := []contender{ours, peer("redislock", polling.redislock, polling{})}
	redlock := func(tries ...polling) []contender {
		return []contender{ours, peer("redsync", polling.redsync, tries...)}
	}
	acks, ackCost := []contender{ours, unacknowledged}, []target{compare(rate, "latchkey", "latchkey/no-acks")}
	rows := []row{
		{name: "doall-2", title: "DoAll of 2 keys, one caller", topology: single, workload: cycles{instances: 1, callers: 1, ownKeys: 2}, contenders: multi},
		{name: "doall-1000", title: "DoAll of 1,000 keys, one caller", topology: single, workload: cycles{instances: 1, callers: 1, ownKeys: 1000}, contenders: multi},
		{name: "reentry", title: "Re-entry, one caller", topology: single, workload: cycles{instances: 1, callers: 1, nested: true},
			contenders: []contender{ours}, targets: []target{compare(cycleTime, "latchkey", "")}},
		{name: "quorum-hot", title: "Quorum of 3: one key, 4 x 50", topology: quorum, workload: hot,
			contenders: redlock(polling{retry: 50 * ms}, polling{retry: 250 * ms}, polling{retry: 250 * ms, failFast: true})},
		{name: "quorum-own", title: "Quorum of 3: 256 own keys", topology: quorum, workload: own,
			contenders: redlock(polling{}, polling{pool: 256}, polling{pool: 256, failFast: true})},
		{name: "quorum-lone", title: "Quorum of 3: one caller", topology: quorum, workload: lone,
			contenders: redlock(polling{}, polling{failFast: true})},
		{name: "sentinel-hot", title: "Sentinel: one key, 4 x 50", topology: sentinel, workload: hot, contenders: acks, targets: ackCost},
		{name: "sentinel-own", title: "Sentinel: 256 own keys", topology: sentinel, workload: own, contenders: acks, targets: ackCost},
		{name: "sentinel-lone", title: "Sentinel: one caller", topology: sentinel, workload: lone, contenders: acks, targets: ackCost},
		{name: "hot-2x4", title: "One key, 2 Lockers x 4 callers", topology: single,
			workload: cycles{instances: 2, callers: 8, job: getAndSet}, contenders: contendedPeers(ours)},
		{name: "hot-4x5-5ms", title: "One key, 4 x 5, 5 ms round trip", topology: distant(5 * ms),
			workload: cycles{instances: 4, callers: 20, job: getAndSet}, contenders: contendedPeers(ours)},
		{name: "own-8", title: "8 own keys", topology: single, workload: ownKeys(8), contenders: parallelPeers(ours)},
		{name: "own-2048", title: "2,048 own keys", topology: single, workload: ownKeys(2048), contenders: parallelPeers(ours)},
		{name: "own-32-5ms", title: "32 own keys, 5 ms round trip", topology: distant(5 * ms), workload: ownKeys(32), contenders: parallelPeers(ours)},
	}
	for i := range rows {
		rows[i].repeat = 0.6
		if rows[i].targets == nil {
			rows[i].targets = []target{versusPeers}
		}
	}
	return rows
}

// once as a row's repeat leaves a single round.
const once = -1

func ownKeys(callers int) cycles { return cycles{instances: 1, callers: callers, ownKeys: 1} }
func lockers(n int) cycles       { return cycles{instances: n, callers: n, job: getAndSet} }

func variant(name string, s setting, w workload) contender {
	return contender{name: name, settings: []setting{s}, workload: w}
}
