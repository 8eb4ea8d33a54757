package store

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/transport"
	"github.com/latchkey/latchkey/internal/redistest"
)

// A driver sends Ops to a real server, one at a time.
type driver struct {
	*Store
	rdb     *redis.Client
	replies chan proto.Op
}

func (d *driver) Replies(ops []proto.Op) { d.replies <- ops[0] }
func (*driver) Push(proto.Push)          {}
func (*driver) Listening(bool)           {}

func newDriver(t testing.TB) *driver {
	d := &driver{rdb: redistest.Start(t).Client(t), replies: make(chan proto.Op, 1)}
	d.Store = New(d.rdb, Config{Policy: transport.Policy{Logger: slog.Default, Quiet: context.WithoutCancel}}, d)
	t.Cleanup(d.Close)
	return d
}

func (d *driver) send(t *testing.T, op proto.Op, verb proto.Verb) proto.Op {
	t.Helper()
	op.Verb = verb
	d.Submit([]proto.Op{op}, false)
	if op = <-d.replies; op.Err != nil {
		t.Fatal(op.Err)
	}
	return op
}

func ticket(n int, limit int32) proto.Op {
	op := proto.Op{Key: "k", Params: proto.Params{Class: proto.Class{TTL: time.Hour, Limit: limit}, Callers: 1, Block: 1}}
	op.Token = uuid.MustParse(fmt.Sprintf("00000000-0000-4000-8000-%012d", n))
	return op
}

// holders is the rule: the holders of a queue are its compatible front.
func holders(queue []proto.Op) (n int) {
	for n < len(queue) && queue[n].Limit == queue[0].Limit && (queue[0].Limit == 0 || n < int(queue[0].Limit)) {
		n++
	}
	return n
}

// play reads moves as acquires, renewals and releases, and compares the stored
// queue with a slice after each.
func (d *driver) play(t *testing.T, moves []byte) {
	d.rdb.Del(t.Context(), "k")
	var (
		queue []proto.Op
		fence int64
	)
	for n, move := range moves {
		at, got, want := int(move>>3)%max(len(queue), 1), proto.Op{}, proto.Done
		switch kind := move & 7; {
		case kind < 4 || len(queue) == 0:
			op := ticket(n, []int32{1, 0, 0, 3}[kind&3])
			op.Note, op.Callers = strings.Repeat("a", []int{0, 32, 48}[n%3]), int32(1+move>>7)
			if got = d.send(t, op, proto.Acquire); got.Fence <= fence {
				t.Fatalf("fence %d after %d", got.Fence, fence)
			}
			at, queue, fence = len(queue), append(queue, got), got.Fence
		case kind == 4:
			queue[at].Note = strings.Repeat("b", 48)
			got = d.send(t, queue[at], proto.Renew)
		default:
			if kind == 5 { // its owner never heard back
				queue[at].Slot, queue[at].Flags = 0, 0
			}
			got = d.send(t, queue[at], proto.Release)
			if again := d.send(t, queue[at], proto.Release); again.Status != proto.Gone {
				t.Fatalf("a second release gave status %d", again.Status)
			}
			queue = slices.Delete(queue, at, at+1)
		}
		if got.Verb != proto.Release {
			if want = proto.Queued; at < holders(queue) {
				want = proto.Held
			}
		}
		if got.Status != want {
			t.Fatalf("move %d: status %d, want %d", n, got.Status, want)
		}
		d.compare(t, queue)
	}
}

func (d *driver) compare(t *testing.T, queue []proto.Op) {
	rows, err := d.Inspect("k")
	left := d.rdb.PTTL(t.Context(), "k").Val()
	if err != nil || len(rows) != len(queue) || (left == -2) != (len(queue) == 0) || left == -1 {
		t.Fatalf("%d rows for %d tickets, %v left: %v", len(rows), len(queue), left, err)
	}
	held := holders(queue)
	slices.SortFunc(rows[:held], func(a, b Row) int { return strings.Compare(a.token, b.token) })
	for i, op := range queue {
		if r := rows[i]; r.token != op.Token.String() || (r.State == 'h') != (i < held) || r.Fence != op.Fence || r.Note != op.Note || r.Limit != int(op.Limit) {
			t.Fatalf("row %d is %+v, want %+v", i, r, op)
		}
	}
}

func TestHoldersAreTheCompatibleFrontOfTheQueue(t *testing.T) {
	d := newDriver(t)
	for seed := range byte(30) {
		moves := make([]byte, 100)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(moves)
		d.play(t, moves)
	}
}

func FuzzQueue(f *testing.F) {
	f.Add([]byte{0, 1, 2, 3, 4, 5, 14, 7})
	d := newDriver(f)
	f.Fuzz(func(t *testing.T, moves []byte) { d.play(t, moves[:min(len(moves), 200)]) })
}

// Values of format 1, as an earlier release may have left them.
const (
	shortValue = "lk1=00000000-0000-4000-8000-000000000001 1798898400000 1798898400000000      1 0123456789abcdef 42 web-1"
	longValue  = "lk1+    1     1     1         1     2     2     0     2 4000000000000 4000000000000 0\n" +
		"h1798898400000     0     0 4000000000000             0      1 1798898400000000                                                  " +
		"00000000-0000-4000-8000-000000000001     1 0123456789abcdef 42 web-1                                                                   \n" +
		"w1798898400001     0     0 4000000000000             0      1 1798898400001000 0af7651916cd43dd8448eb211c80319c                 " +
		"00000000-0000-4000-8000-000000000002     0 fedcba9876543210 43 web-2                                                                   \n"
)

func TestFormatOneIsReadWhole(t *testing.T) {
	d := newDriver(t)
	for tickets, value := range map[int]string{1: shortValue, 2: longValue} {
		d.rdb.Set(t.Context(), "k", value, time.Hour)
		queue := []proto.Op{ticket(1, 1), ticket(2, 0)}
		queue[0].Fence, queue[0].Slot = 1798898400000000, 1
		queue[1].Fence, queue[1].Note = 1798898400001000, "0af7651916cd43dd8448eb211c80319c"
		d.compare(t, queue[:tickets])
		if rows, _ := d.Inspect("k"); rows[0].Host != "web-1" || rows[0].PID != 42 || rows[0].Since.UnixMilli() != 1798898400000 {
			t.Errorf("%+v", rows[0])
		}
		d.send(t, queue[0], proto.Release)
		d.compare(t, queue[1:tickets])
	}
}

func FuzzForeignValueIsNeverChanged(f *testing.F) {
	for _, value := range []string{"", "token", "lk1=", "lk1+", "lk2" + shortValue[3:], shortValue[:60], longValue[:85], "\x00\xff"} {
		f.Add(value)
	}
	d := newDriver(f)
	f.Fuzz(func(t *testing.T, value string) {
		if strings.HasPrefix(value, "lk1=") && len(value) > 60 || strings.HasPrefix(value, "lk1+") && len(value) > 85 {
			return // it may be ours
		}
		d.rdb.Set(t.Context(), "k", value, time.Hour)
		op := ticket(1<<39, 1)
		for verb, want := range map[proto.Verb]proto.Status{proto.Acquire: proto.Foreign, proto.Renew: proto.Gone, proto.Release: proto.Gone} {
			for _, op.Flags = range []proto.Flags{proto.Granted, proto.Sole} {
				if got := d.send(t, op, verb); got.Status != want {
					t.Errorf("verb %d: status %d", verb, got.Status)
				}
			}
		}
		if d.Revoke("k") == nil || d.rdb.Get(t.Context(), "k").Val() != value || d.rdb.PTTL(t.Context(), "k").Val() < 59*time.Minute {
			t.Error("the value was changed")
		}
	})
}
