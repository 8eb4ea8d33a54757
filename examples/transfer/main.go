// Transfer moves money between two accounts in Redis, holding the locks of both.
// It makes 200 transfers at once, in both directions, and prints the balances.
//
//	REDIS_URL=redis://localhost:6379 go run ./examples/transfer
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/latchkey/latchkey/examples/internal/redisurl"
	"github.com/latchkey/latchkey/guard"
)

const prefix = "example:transfer:"

var (
	errInvalid = errors.New("a transfer needs two accounts and a positive amount")
	errFunds   = errors.New("insufficient funds")
)

type bank struct {
	rdb    *redis.Client
	locker *guard.Locker
}

// transfer moves amount from one account to another, or changes nothing.
func (b bank) transfer(ctx context.Context, from, to string, amount int64) error {
	if from == to || amount <= 0 {
		return errInvalid
	}
	// DoAll takes the locks in one order however they are listed, so opposite
	// transfers cannot deadlock.
	locks := []string{"account::" + from, "account::" + to}
	_, err := guard.DoAll(ctx, locks, func(ctx context.Context) (none struct{}, err error) {
		source, err := b.balance(ctx, from)
		if err != nil {
			return none, err
		}
		target, err := b.balance(ctx, to)
		if err != nil {
			return none, err
		}
		if source < amount {
			return none, errFunds
		}
		// Commit checks both leases.
		lease, _ := guard.LeaseFrom(ctx)
		return none, lease.Commit(ctx, func(tx redis.Pipeliner) error {
			return tx.MSet(ctx, balanceKey(from), source-amount, balanceKey(to), target+amount).Err()
		})
	}, guard.WithLocker(b.locker))
	return err
}

func (b bank) balance(ctx context.Context, account string) (int64, error) {
	balance, err := b.rdb.Get(ctx, balanceKey(account)).Int64()
	if err != nil {
		return 0, fmt.Errorf("balance of %q: %w", account, err)
	}
	return balance, nil
}

func balanceKey(account string) string { return prefix + "balance:" + account }

func main() {
	if err := run(context.Background(), os.Getenv("REDIS_URL"), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, redisURL string, out io.Writer) (err error) {
	rdb, err := redisurl.Open(redisURL)
	if err != nil {
		return err
	}
	defer rdb.Close()
	locker, err := guard.New(rdb, guard.WithPrefix(prefix))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, locker.Shutdown(ctx)) }()

	b := bank{rdb, locker}
	if err := rdb.MSet(ctx, balanceKey("a"), 1000, balanceKey("b"), 1000).Err(); err != nil {
		return err
	}
	var transfers errgroup.Group
	for range 100 {
		transfers.Go(func() error { return b.transfer(ctx, "a", "b", 7) })
		transfers.Go(func() error { return b.transfer(ctx, "b", "a", 2) })
	}
	if err := transfers.Wait(); err != nil {
		return err
	}
	for _, account := range []string{"a", "b"} {
		balance, err := b.balance(ctx, account)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s has %d\n", account, balance)
	}
	return nil
}
