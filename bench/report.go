package main

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// bestPeer, in place of a contender's name, is whichever peer has the best figure in the row.
const bestPeer = "the best peer"

// A target sets one contender's figure beside another's, or with no other takes it as it is.
type target struct {
	metric      metric
	of, against string
	sign        string // "≥", "≤", or empty where there is nothing to meet
	bound       float64
}

func compare(m metric, of, against string) target { return target{metric: m, of: of, against: against} }

func (t target) atLeast(bound float64) target { t.sign, t.bound = "≥", bound; return t }
func (t target) atMost(bound float64) target  { t.sign, t.bound = "≤", bound; return t }

// find returns the named contender's figure, if it was measured.
func (r result) find(name string, m metric) (best score, found bool) {
	for _, s := range r.scores {
		v, measured := s.sample[m]
		named := s.name == name || name == bestPeer && s.peer
		// A rate is the only figure of which more is better.
		if measured && named && (!found || v > best.sample[m] == (m == rate)) {
			best, found = s, true
		}
	}
	return best, found
}

// judge gives the cells of t's line, or none if its contender did not run.
func (r result) judge(t target) []string {
	of, ok := r.find(t.of, t.metric)
	if !ok {
		return nil
	}
	value, beside, ratio, goal, verdict := of.sample[t.metric], "-", "-", "-", "-"
	if t.sign != "" {
		goal = t.sign + " " + number(t.bound)
	}
	if t.against != "" {
		var other score
		if other, ok = r.find(t.against, t.metric); ok {
			value /= other.sample[t.metric]
			beside, ratio = other.name+" "+other.show(t.metric), number(value)+"x"
		}
		if t.sign != "" {
			goal += "x " + t.against
		}
	}
	switch {
	case !ok || t.sign == "":
	case t.sign == "≥" && value >= t.bound, t.sign == "≤" && value <= t.bound:
		verdict = "met"
	default:
		verdict = "**short**"
	}
	return []string{r.title, string(t.metric), of.name + " " + of.show(t.metric), beside, ratio, goal, verdict}
}

// report is two Markdown tables: the targets, and every contender's figures.
func report(results []result, verbose bool) string {
	targets := [][]string{{"Workload", "Measure", "Figure", "Beside", "Ratio", "Target", "Result"}}
	columns := []metric{rate, p99Wait, longestWait, served}
	if verbose {
		columns = append(columns, cycleCosts...)
	}
	figures := [][]string{{"Row", "Contender", "Settings"}}
	for _, m := range columns {
		figures[0] = append(figures[0], string(m))
	}
	for _, r := range results {
		for _, t := range r.targets {
			if line := r.judge(t); line != nil {
				targets = append(targets, line)
			}
		}
		for _, s := range r.rated() {
			line := []string{r.name, s.name, s.setting.name}
			for _, m := range columns {
				line = append(line, s.show(m))
			}
			figures = append(figures, line)
		}
	}
	return markdown(targets) + "\n" + markdown(figures)
}

// rated returns the scores that have a rate.
func (r result) rated() []score {
	return slices.DeleteFunc(slices.Clone(r.scores), func(s score) bool { _, ok := s.sample[rate]; return !ok })
}

func listing(rows []row) string {
	lines := [][]string{{"Row", "Workload", "Contenders"}}
	for _, r := range rows {
		var names []string
		for _, c := range r.contenders {
			names = append(names, c.name)
		}
		lines = append(lines, []string{r.name, r.title, strings.Join(names, " ")})
	}
	return markdown(lines)
}

// markdown lays out a table whose first line is the heading, aligned so that it also reads in a terminal.
func markdown(lines [][]string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 1, ' ', 0)
	for _, cells := range slices.Insert(lines, 1, slices.Repeat([]string{"---"}, len(lines[0]))) {
		_, _ = fmt.Fprintf(w, "| %s\t|\n", strings.Join(cells, "\t| ")) // a Builder cannot fail
	}
	_ = w.Flush()
	return b.String()
}
