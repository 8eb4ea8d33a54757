//go:build unix

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
)

// sleeperEnv makes the test binary a sleeper on the account that it names.
const sleeperEnv = "LEDGER_TEST_SLEEPER"

func TestMain(m *testing.M) {
	if account := os.Getenv(sleeperEnv); account != "" {
		if err := runSleeper(context.Background(), account); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

// startLedger starts both servers and points the environment at them.
func startLedger(t *testing.T) ledger {
	t.Helper()
	t.Setenv("REDIS_URL", "redis://"+redistest.Start(t).Addr)
	t.Setenv("DATABASE_URL", startPostgres(t))
	l, closeLedger, err := open(t.Context())
	must(t, err)
	t.Cleanup(closeLedger)
	_, err = l.db.Exec(t.Context(), schema)
	must(t, err)
	return l
}

type row struct{ balance, fence int64 }

func (l ledger) row(ctx context.Context, account string) (r row, err error) {
	err = l.db.QueryRow(ctx, `SELECT balance, fence FROM example_ledger WHERE account = $1`, account).Scan(&r.balance, &r.fence)
	return r, err
}

func TestInstancesLoseNoDeposit(t *testing.T) {
	l := startLedger(t)
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			if _, err := run(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if got, err := l.row(t.Context(), "savings"); got.balance != 300 {
		t.Errorf("the balance is %d (%v), want 300", got.balance, err)
	}
}

func TestEarlierHolderCannotWriteOnceALaterOneHasRead(t *testing.T) {
	l, ctx := startLedger(t), t.Context()
	for fence := range int64(2) {
		_, err := l.claim(ctx, "a", fence)
		must(t, err)
	}
	if err := l.write(ctx, "a", 5, 0); !errors.Is(err, errStale) {
		t.Errorf("the earlier holder's write gave %v, want errStale", err)
	}
	must(t, l.write(ctx, "a", 7, 1))
}

func TestProcessStoppedPastItsLeaseChangesNothing(t *testing.T) {
	const processes, triesEach = 10, 10
	l := startLedger(t)
	var wg sync.WaitGroup
	for i := range processes {
		s := startSleeper(t, fmt.Sprint("account-", i))
		wg.Go(func() {
			for try := range triesEach {
				if err := s.overtake(t.Context(), l, []string{"before-read", "before-write"}[try%2]); err != nil {
					t.Errorf("%s, try %d: %v", s.account, try, err)
					return
				}
			}
			if got, err := l.row(t.Context(), s.account); got.balance != triesEach {
				t.Errorf("%s has %d (%v), want %d", s.account, got.balance, err, triesEach)
			}
		})
	}
	wg.Wait()
}

// runSleeper makes one deposit for each line of input. At the step that the line
// names, it says "holding" and waits for another line.
func runSleeper(ctx context.Context, account string) error {
	l, closeLedger, err := open(ctx)
	if err != nil {
		return err
	}
	defer closeLedger()
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		pauseAt := input.Text()
		step := func(name string) {
			if name == pauseAt {
				fmt.Println("holding")
				input.Scan()
			}
		}
		err := guard.Run(ctx, lockKey(account), func(held context.Context) error {
			// The statements do not use held, which would end and spare the fence its test.
			lease, _ := guard.LeaseFrom(held)
			step("before-read")
			balance, err := l.claim(ctx, account, lease.Fence())
			if err != nil {
				return err
			}
			step("before-write")
			return l.write(ctx, account, balance+1000, lease.Fence())
		}, guard.WithLocker(l.locker), guard.WithTTL(300*time.Millisecond))

		if errors.Is(err, errStale) && errors.Is(err, guard.ErrLost) {
			fmt.Println("refused")
		} else {
			fmt.Printf("%q\n", fmt.Sprint(err))
		}
	}
	return nil
}

// sleeper is a process in runSleeper.
type sleeper struct {
	account string
	process *os.Process
	stdin   io.Writer
	stdout  *bufio.Scanner
}

func startSleeper(t *testing.T, account string) sleeper {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), sleeperEnv+"="+account), os.Stderr
	stdin, stdout := startPiped(t, cmd)
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return sleeper{account, cmd.Process, stdin, bufio.NewScanner(stdout)}
}

// overtake stops the sleeper inside its lock, makes a deposit once the lease has
// run out, and lets the sleeper go on.
func (s sleeper) overtake(ctx context.Context, l ledger, pauseAt string) error {
	if err := s.ask(pauseAt, "holding"); err != nil {
		return err
	}
	if err := errors.Join(s.process.Signal(syscall.SIGSTOP), l.deposit(ctx, s.account, 1)); err != nil {
		return err
	}
	before, err := l.row(ctx, s.account)
	if err := errors.Join(err, s.process.Signal(syscall.SIGCONT), s.ask("go on", "refused")); err != nil {
		return err
	}
	after, err := l.row(ctx, s.account)
	if err == nil && after != before {
		return fmt.Errorf("the row went from %+v to %+v", before, after)
	}
	return err
}

func (s sleeper) ask(line, want string) error {
	if _, err := fmt.Fprintln(s.stdin, line); err != nil {
		return err
	}
	if s.stdout.Scan(); s.stdout.Text() != want {
		return fmt.Errorf("the sleeper said %s, want %s", s.stdout.Text(), want)
	}
	return nil
}
