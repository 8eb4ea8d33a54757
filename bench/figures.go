package main

import (
	"math"
	"slices"
	"strconv"
)

// A metric is something measured, named as in the report.
type metric string

const (
	rate        metric = "cycles/s"
	cycleTime   metric = "µs a call"
	p99Wait     metric = "p99 wait, ms"
	longestWait metric = "longest wait, ms"
	served      metric = "callers served, %"
	jobs        metric = "jobs"
	redisCPU    metric = "Redis CPU, µs"
	goCPU       metric = "Go CPU, µs"
	allocations metric = "allocations"
	commands    metric = "Redis commands"
	roundTrips  metric = "round trips"
	connections metric = "connections"
	lost        metric = "leases lost"
	heapEach    metric = "heap, bytes a lock"
	goroutines  metric = "goroutines added"
	redisLoad   metric = "% of a Redis core"
)

// cycleCosts are the running totals, which a cycles workload reports for one cycle.
var cycleCosts = []metric{redisCPU, goCPU, allocations, commands, roundTrips}

// A sample is the figures of one run.
type sample map[metric]float64

// median gives each metric's median over the runs.
func median(runs []sample) sample {
	values := map[metric][]float64{}
	for _, run := range runs {
		for m, v := range run {
			values[m] = append(values[m], v)
		}
	}
	medians := sample{}
	for m, v := range values {
		slices.Sort(v)
		medians[m] = (v[len(v)/2] + v[(len(v)-1)/2]) / 2
	}
	return medians
}

// show formats a figure, or a dash if the sample has none.
func (s sample) show(m metric) string {
	v, ok := s[m]
	if !ok {
		return "-"
	}
	return number(v)
}

// number keeps three significant digits or the whole part, with thousands set apart.
func number(v float64) string {
	if v < 100 || math.IsInf(v, 0) || math.IsNaN(v) {
		return strconv.FormatFloat(v, 'g', 3, 64)
	}
	digits := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
