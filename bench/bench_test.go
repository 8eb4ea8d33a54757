package main

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"log"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	serveRelayIfAsked()
	os.Exit(m.Run())
}

func quickPlan(rows string) plan {
	return plan{rows: regexp.MustCompile(rows), contenders: regexp.MustCompile("."), duration: 10 * ms, rounds: 1, log: log.New(io.Discard, "", 0)}
}

func TestEveryKindOfWorkloadKeepsItsCounter(t *testing.T) {
	p := quickPlan(`^(hot|own-8|own-32-5ms|held|waiters|doall-2|reentry|quorum-lone)$`)
	rows := append(p.choose(catalog()), crowdRow("shared", "Readers", 20, shared))
	var results []result
	for _, r := range rows {
		switch r.workload.(type) {
		case held:
			r.workload = held{locks: 100, ttl: 200 * ms}
		case waiting:
			r.workload, r.contenders = waiting{waiters: 100, hold: 10 * ms}, []contender{ours}
		}
		for i := range r.contenders {
			r.contenders[i].settings = r.contenders[i].settings[:1]
		}
		res, err := p.runRow(t.Context(), t, r)
		if err != nil {
			t.Error(err)
		}
		for _, s := range res.scores {
			if s.sample[jobs] == 0 {
				t.Errorf("%s: %s did no job", r.name, s.name)
			}
		}
		results = append(results, res)
	}
	table := report(results, true)
	for _, r := range rows {
		if !strings.Contains(table, "| "+r.title) {
			t.Errorf("no line for %s in\n%s", r.name, table)
		}
	}
	var svg struct {
		Bars []struct{} `xml:"g>rect"`
	}
	if err := xml.Unmarshal(chart(results), &svg); err != nil || len(svg.Bars) != 7 {
		t.Errorf("the chart has %d bars, want Latchkey, the mutex and five peers on the hot key; error: %v", len(svg.Bars), err)
	}
}

func TestALockThatExcludesNobodyFailsItsRow(t *testing.T) {
	none := setting{open: func(*trial) (instance, error) {
		return instance{lock: func(ctx context.Context, _ []string, fn func(context.Context) error) error { return fn(ctx) }}, nil
	}}
	p := quickPlan("")
	p.duration = 100 * time.Millisecond
	_, err := p.runRow(t.Context(), t, row{topology: single, workload: hot, contenders: []contender{variant("none", none, nil)}})
	if !errors.Is(err, errLostUpdate) {
		t.Errorf("got %v, want %v", err, errLostUpdate)
	}
}

func TestTargetsAreJudgedAgainstTheBestPeer(t *testing.T) {
	scoreOf := func(name string, peer bool, cycles, wait float64) score {
		return score{contender: contender{name: name, peer: peer}, sample: sample{rate: cycles, p99Wait: wait}}
	}
	r := result{scores: []score{
		scoreOf("latchkey", false, 3000, 20), scoreOf("mutex", false, 4000, 1), scoreOf("fair", true, 1000, 100), scoreOf("fast", true, 1500, 900),
	}}
	for want, goal := range map[string]target{
		"fast 1,500; 2x; ≥ 2x the best peer; met":         versusPeers.atLeast(2),
		"fair 100; 0.2x; ≤ 0.1x the best peer; **short**": compare(p99Wait, "latchkey", bestPeer).atMost(0.1),
		"-; -; ≥ 5x absent; -":                            compare(rate, "latchkey", "absent").atLeast(5),
		"-; -; ≤ 20; met":                                 compare(p99Wait, "latchkey", "").atMost(20),
	} {
		if got := strings.Join(r.judge(goal)[3:], "; "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
