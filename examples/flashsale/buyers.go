package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// tally is what the buyers saw in one sale.
type tally struct {
	latencies []time.Duration // of every attempt
	elapsed   time.Duration
	sold      int
	failed    int   // neither sold nor sold out
	failure   error // the first

	slowest      time.Duration // among the purchases with a trace
	slowestTrace string
}

// rush lets the buyers make the attempts, spread evenly over urls. It calls
// progress, never concurrently, with the number made so far.
func rush(ctx context.Context, urls []string, attempts int, progress func(done int)) tally {
	var (
		taken atomic.Int64
		wg    sync.WaitGroup
		mu    sync.Mutex // guards t
		t     tally
	)
	start := time.Now()
	for buyer := range buyers {
		wg.Go(func() {
			// One connection each, as separate people would have.
			client := &http.Client{Transport: &http.Transport{}, Timeout: time.Minute}
			defer client.CloseIdleConnections()
			for ctx.Err() == nil && taken.Add(1) <= int64(attempts) {
				sent := time.Now()
				sold, traceID, err := tryToBuy(ctx, client, urls[buyer%len(urls)])
				took := time.Since(sent)
				mu.Lock()
				t.add(took, sold, traceID, err)
				progress(len(t.latencies))
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	t.elapsed = time.Since(start)
	return t
}

func tryToBuy(ctx context.Context, client *http.Client, url string) (sold bool, traceID string, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return false, "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return false, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	_, _ = io.Copy(io.Discard, resp.Body) // or the connection is not reused
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusGone {
		return false, "", fmt.Errorf("the shop answered %s", resp.Status)
	}
	return resp.StatusCode == http.StatusOK, resp.Header.Get(traceHeader), nil
}

func (t *tally) add(took time.Duration, sold bool, traceID string, err error) {
	t.latencies = append(t.latencies, took)
	switch {
	case err != nil:
		if t.failed++; t.failure == nil {
			t.failure = err
		}
	case sold:
		t.sold++
		if traceID != "" && took > t.slowest {
			t.slowest, t.slowestTrace = took, traceID
		}
	}
}

func (t *tally) rate() float64 { return float64(len(t.latencies)) / t.elapsed.Seconds() }

// p99 is the nearest-rank 99th percentile.
func (t *tally) p99() time.Duration {
	slices.Sort(t.latencies)
	return t.latencies[(len(t.latencies)*99+99)/100-1]
}
