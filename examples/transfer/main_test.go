package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
)

const opening = 50

var accounts = []string{"a", "b", "c"}

// openBank returns a new instance of the service, with a Locker of its own.
func openBank(t *testing.T, server *redistest.Server) bank {
	t.Helper()
	rdb := server.Client(t)
	locker, err := guard.New(rdb)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Shutdown(context.Background()) })
	for _, account := range accounts {
		if err := rdb.SetNX(t.Context(), balanceKey(account), opening, 0).Err(); err != nil {
			t.Fatal(err)
		}
	}
	return bank{rdb, locker}
}

func TestOppositeTransfersAllLand(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), "redis://"+redistest.Start(t).Addr, &out); err != nil {
		t.Fatal(err)
	}
	if want := "a has 500\nb has 1500\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestBalancesAreTheSumOfAcceptedTransfers(t *testing.T) {
	server := redistest.Start(t)
	var (
		wg    sync.WaitGroup
		moved [3]atomic.Int64
	)
	for seed := range uint64(6) {
		b, random := openBank(t, server), rand.New(rand.NewPCG(seed, 0))
		wg.Go(func() {
			for range 50 {
				pair, amount := random.Perm(len(accounts)), 1+random.Int64N(opening)
				switch err := b.transfer(t.Context(), accounts[pair[0]], accounts[pair[1]], amount); {
				case err == nil:
					moved[pair[0]].Add(-amount)
					moved[pair[1]].Add(amount)
				case !errors.Is(err, errFunds):
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	b := openBank(t, server)
	for i, account := range accounts {
		got, err := b.balance(t.Context(), account)
		if want := opening + moved[i].Load(); err != nil || got != want || got < 0 {
			t.Errorf("%s has %d (%v), want %d and no overdraft", account, got, err, want)
		}
	}
}

func TestRefusedTransferChangesNothing(t *testing.T) {
	b := openBank(t, redistest.Start(t))
	for _, tc := range []struct {
		to     string
		amount int64
		want   error
	}{
		{"a", 1, errInvalid},
		{"b", -1, errInvalid},
		{"b", opening + 1, errFunds},
		{"nobody", 1, redis.Nil},
	} {
		if err := b.transfer(t.Context(), "a", tc.to, tc.amount); !errors.Is(err, tc.want) {
			t.Errorf("%d to %s: got %v, want %v", tc.amount, tc.to, err, tc.want)
		}
		if got, err := b.balance(t.Context(), "a"); got != opening {
			t.Fatalf("%d to %s left %d (%v)", tc.amount, tc.to, got, err)
		}
	}
}
