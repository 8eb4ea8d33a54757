package guard_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/latchkey/latchkey/guard"
)

func TestShutdownRefusesWaitersAndOutlastsHolders(t *testing.T) {
	r := newRigSerial(t)
	client := r.Client(t)
	ok(t, client.Ping(bg).Err())
	ok(t, r.rdb.Ping(bg).Err())
	before := goleak.IgnoreCurrent()
	l := lockerOn(t, client, guard.WithTTL(500*time.Millisecond))
	lease := hold(t, l, "k")
	var calls []<-chan error
	for range 5 {
		calls = append(calls, enqueue(t, l, "k", 1, nothing))
	}

	ctx, cancel := context.WithTimeout(bg, 1500*time.Millisecond)
	defer cancel()
	equal(t, l.Shutdown(ctx), context.DeadlineExceeded)
	for _, done := range calls {
		is(t, await(t, done), guard.ErrClosed)
	}
	is(t, try(l, "other"), guard.ErrClosed)
	ok(t, run(lease.Context(), l, "k", nothing))
	ok(t, lease.Release(bg))

	ok(t, l.Shutdown(bg))
	goleak.VerifyNone(t, before)
	is(t, l.Ping(bg), guard.ErrClosed)
	equal(t, client.Exists(bg, "k").Val(), 0)
}

func TestHeldLocksNeedNoGoroutines(t *testing.T) {
	l := newRigSerial(t).locker()
	before := runtime.NumGoroutine()
	for i := range 500 {
		hold(t, l, strconv.Itoa(i)).Context().Done()
	}
	if more := runtime.NumGoroutine() - before; more > 20 {
		t.Errorf("%d more goroutines", more)
	}
}
