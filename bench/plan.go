package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/latchkey/latchkey/internal/redistest"
)

// A row is a set of contenders that are timed in turn on the same servers.
type row struct {
	name, title string
	topology    topology
	workload    workload
	contenders  []contender
	targets     []target
	// length and repeat scale the plan's duration and rounds; 0 leaves them.
	length, repeat float64
}

type workload interface {
	run(*trial, setting) (sample, error)
}

type contender struct {
	name     string
	settings []setting // the candidates; the fastest is used
	peer     bool
	workload workload // if not the row's
}

// A result is a row with its contenders' medians.
type result struct {
	row
	scores []score
}

type score struct {
	contender
	setting setting
	runs    []sample
	sample
}

// A plan says what to run, and for how long.
type plan struct {
	rows, contenders *regexp.Regexp
	duration         time.Duration
	rounds           int
	log              *log.Logger
}

func (p plan) choose(rows []row) []row {
	for i := range rows {
		rows[i].contenders = slices.DeleteFunc(slices.Clone(rows[i].contenders), func(c contender) bool { return !p.contenders.MatchString(c.name) })
	}
	return slices.DeleteFunc(rows, func(r row) bool { return !p.rows.MatchString(r.name) || len(r.contenders) == 0 })
}

// runRow starts its servers under t. It goes on after a run that fails, and leaves that run out of the medians.
func (p plan) runRow(ctx context.Context, t redistest.TB, r row) (result, error) {
	h := heat{row: r, site: r.topology(t), log: p.log}
	duration := time.Duration(float64(p.duration) * cmp.Or(r.length, 1))
	rounds := max(1, int(float64(p.rounds)*cmp.Or(r.repeat, 1)))

	scores := make([]score, len(r.contenders))
	for i, c := range r.contenders {
		scores[i] = score{contender: c, setting: h.bestSetting(ctx, c, p.duration*3/4)}
	}
	for round := range rounds {
		for i := range scores {
			s := &scores[(round+i)%len(scores)] // nobody always goes first
			s.runs = append(s.runs, h.run(ctx, s.contender, s.setting, duration))
		}
	}
	for i := range scores {
		scores[i].sample = median(scores[i].runs)
	}
	return result{r, scores}, h.err
}

// A heat is a row under way.
type heat struct {
	row
	site *site
	log  *log.Logger
	runs int
	err  error
}

func (h *heat) bestSetting(ctx context.Context, c contender, d time.Duration) setting {
	best, bestRate := c.settings[0], 0.0
	if len(c.settings) == 1 {
		return best
	}
	for _, s := range c.settings {
		if got := h.run(ctx, c, s, d)[rate]; got > bestRate {
			best, bestRate = s, got
		}
	}
	return best
}

// run returns nil for a run that failed or was interrupted.
func (h *heat) run(ctx context.Context, c contender, s setting, d time.Duration) sample {
	if ctx.Err() != nil {
		return nil
	}
	runtime.GC() // nobody pays for another's garbage
	h.runs++
	runCtx, cancel := context.WithTimeout(ctx, 2*d+runTimeout)
	defer cancel()
	t := &trial{ctx: runCtx, site: h.site, duration: d, id: h.runs}
	figures, err := cmp.Or(c.workload, h.workload).run(t, s)
	if err = errors.Join(err, t.close()); ctx.Err() != nil {
		return nil
	}
	if err != nil {
		h.err = errors.Join(h.err, fmt.Errorf("%s: %s %s: %w", h.name, c.name, s.name, err))
		return nil
	}
	h.log.Printf("  %-22s %9s cycles/s %7s µs Redis %7s µs Go  %s", c.name, figures.show(rate), figures.show(redisCPU), figures.show(goCPU), s.name)
	return figures
}
