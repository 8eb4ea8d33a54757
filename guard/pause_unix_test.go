//go:build unix

package guard_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
)

const pausedSellers = 100

// TestMain lets the test binary be the process that is paused.
func TestMain(m *testing.M) {
	if addr := os.Getenv("LATCHKEY_TEST_SELLER"); addr != "" {
		sellAcrossAPause(addr)
		return
	}
	os.Exit(m.Run())
}

// sellAcrossAPause stops itself with each seller's Commit already past every
// check in the client, so that only the server can refuse it.
func sellAcrossAPause(addr string) {
	client := redis.NewClient(&redis.Options{Addr: addr})
	var ready, done sync.WaitGroup
	resumed := make(chan struct{})
	client.AddHook(hook(func(cmd redis.Cmder, next func() error) error {
		if cmd.Name() == "set" && cmd.Args()[0] == "evalsha" {
			ready.Done()
			<-resumed
		}
		return next()
	}))
	l, _ := guard.New(client, guard.WithTTL(2*time.Second))
	ready.Add(pausedSellers)
	for i := range pausedSellers {
		done.Go(func() {
			_ = run(bg, l, "lock"+strconv.Itoa(i), func(ctx context.Context) error {
				err := set(leaseOf(ctx), "stock"+strconv.Itoa(i), "late")
				fmt.Println(errors.Is(err, guard.ErrLost) && errors.Is(context.Cause(ctx), guard.ErrLost))
				return nil
			})
		})
	}
	ready.Wait()
	fmt.Println("ready")
	_, _ = fmt.Scanln()
	close(resumed)
	done.Wait()
}

func TestPausedHolderChangesNothing(t *testing.T) {
	r := newRig(t)
	seller := exec.CommandContext(t.Context(), os.Args[0])
	seller.Env, seller.Stderr = append(os.Environ(), "LATCHKEY_TEST_SELLER="+r.Addr), os.Stderr
	in, err := seller.StdinPipe()
	ok(t, err)
	out, err := seller.StdoutPipe()
	ok(t, err)
	ok(t, seller.Start())
	lines := bufio.NewScanner(out)
	lines.Scan()
	equal(t, lines.Text(), "ready")

	ok(t, seller.Process.Signal(syscall.SIGSTOP))
	b := r.locker()
	for i := range pausedSellers {
		ok(t, set(hold(t, b, "lock"+strconv.Itoa(i)), "stock"+strconv.Itoa(i), "sold"))
	}
	ok(t, in.Close())
	ok(t, seller.Process.Signal(syscall.SIGCONT))
	for range pausedSellers {
		lines.Scan()
		equal(t, lines.Text(), "true")
	}
	ok(t, seller.Wait())
	for i := range pausedSellers {
		equal(t, r.rdb.Get(bg, "stock"+strconv.Itoa(i)).Val(), "sold")
	}
}
