package relay_test

import (
	"context"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/latchkey/latchkey/internal/redistest"
	"github.com/latchkey/latchkey/internal/relay"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// setup returns a relay, a connected client behind it that never retries, and a
// client that goes straight to the server.
func setup(t testing.TB) (r *relay.Relay, relayed, direct *redis.Client) {
	t.Helper()
	server := redistest.Start(t)
	r = relay.Start(t, server.Addr)
	relayed = redis.NewClient(&redis.Options{Addr: r.Addr, MaxRetries: -1, ContextTimeoutEnabled: true})
	t.Cleanup(func() { _ = relayed.Close() })
	ok(t, relayed.Ping(t.Context()).Err())
	return r, relayed, server.Client(t)
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func briefly(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestFaultDecidesWhetherAWriteApplies(t *testing.T) {
	for name, test := range map[string]struct {
		fault         func(*relay.Relay, relay.Direction, ...relay.Filter)
		dir           relay.Direction
		err           error
		during, after bool // is the write there during the fault, and after Heal?
	}{
		"swallowed request": {(*relay.Relay).Swallow, relay.Requests, os.ErrDeadlineExceeded, false, false},
		"swallowed reply":   {(*relay.Relay).Swallow, relay.Replies, os.ErrDeadlineExceeded, true, true},
		"stalled request":   {(*relay.Relay).Stall, relay.Requests, os.ErrDeadlineExceeded, false, true},
		"stalled reply":     {(*relay.Relay).Stall, relay.Replies, os.ErrDeadlineExceeded, true, true},
		"cut at request":    {(*relay.Relay).CutAt, relay.Requests, io.EOF, false, false},
		"cut at reply":      {(*relay.Relay).CutAt, relay.Replies, io.EOF, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			r, relayed, direct := setup(t)
			test.fault(r, test.dir, relay.Containing("victim"))
			ok(t, relayed.Set(t.Context(), "bystander", 1, 0).Err())
			if err := relayed.Set(briefly(t), "victim", 1, 0).Err(); !errors.Is(err, test.err) {
				t.Fatalf("SET = %v, want %v", err, test.err)
			}
			applied := func() bool { return direct.Exists(t.Context(), "victim").Val() == 1 }
			if applied() != test.during {
				t.Errorf("applied during the fault = %t", !test.during)
			}
			r.Heal()
			for r.Stats().Open > 0 { // until the server has seen the client hang up
				time.Sleep(time.Millisecond)
			}
			if applied() != test.after {
				t.Errorf("applied after Heal = %t", !test.after)
			}
		})
	}
}

func TestRefusalSparesOpenConnectionsUntilCut(t *testing.T) {
	r, relayed, _ := setup(t)
	r.Refuse()
	ok(t, relayed.Ping(t.Context()).Err())
	r.Cut()
	if relayed.Ping(t.Context()).Err() == nil {
		t.Error("PING passed a relay that had cut and refuses")
	}
	r.Heal()
	ok(t, relayed.Ping(t.Context()).Err())
}

func TestSubscriberMissesOnlySwallowedMessages(t *testing.T) {
	r, relayed, _ := setup(t)
	ctx := t.Context()
	sub := relayed.Subscribe(ctx, "news")
	defer sub.Close()
	_, err := sub.Receive(ctx)
	ok(t, err)

	r.Swallow(relay.Replies, relay.Subscribers())
	ok(t, relayed.Publish(ctx, "news", "lost").Err())
	for r.Stats().Faulted == 0 {
		time.Sleep(time.Millisecond)
	}
	r.Heal()
	ok(t, relayed.Publish(ctx, "news", "kept").Err())
	if msg, err := sub.ReceiveMessage(ctx); err != nil || msg.Payload != "kept" {
		t.Errorf("received %v, %v; want kept", msg, err)
	}
}

func TestPipelineCountsAsOneRoundTrip(t *testing.T) {
	r, relayed, _ := setup(t)
	pingTwice := func() {
		p := relayed.Pipeline()
		p.Ping(t.Context())
		p.Ping(t.Context())
		_, err := p.Exec(t.Context())
		ok(t, err)
	}
	pingTwice() // pipelines have connections of their own to set up
	want := r.Stats()
	pingTwice()
	want.RoundTrips++
	want.RequestBytes += 2 * len("*1\r\n$4\r\nping\r\n")
	want.ReplyBytes += 2 * len("+PONG\r\n")
	if got := r.Stats(); got != want {
		t.Errorf("Stats = %+v, want %+v", got, want)
	}
}

func TestDelayIsNeverEarly(t *testing.T) {
	r, relayed, _ := setup(t)
	r.Delay(relay.Both, 20*time.Millisecond)
	start := time.Now()
	ok(t, relayed.Ping(t.Context()).Err())
	if took := time.Since(start); took < 40*time.Millisecond {
		t.Errorf("a round trip took %v, want 40ms or more", took)
	}
}

// BenchmarkRoundTrip shows what the relay adds to the delay asked of it.
func BenchmarkRoundTrip(b *testing.B) {
	for _, delay := range []time.Duration{0, time.Millisecond} {
		b.Run(delay.String(), func(b *testing.B) {
			r, relayed, _ := setup(b)
			r.Delay(relay.Both, delay/2)
			for b.Loop() {
				ok(b, relayed.Ping(b.Context()).Err())
			}
		})
	}
}
