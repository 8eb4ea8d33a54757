package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/latchkey/latchkey/guard"
)

const schema = `CREATE TABLE IF NOT EXISTS example_ledger (
	account text PRIMARY KEY,
	balance bigint NOT NULL DEFAULT 0,
	fence   bigint NOT NULL -- of the newest holder to have read the row
)`

var errStale = errors.New("a later holder of the lock has claimed the row")

type ledger struct {
	db     *pgxpool.Pool
	locker *guard.Locker
}

// deposit adds amount to the account. The addition stands for work that one
// statement cannot do, such as a call to another service.
func (l ledger) deposit(ctx context.Context, account string, amount int64) error {
	return guard.Run(ctx, lockKey(account), func(ctx context.Context) error {
		lease, _ := guard.LeaseFrom(ctx)
		balance, err := l.claim(ctx, account, lease.Fence())
		if err != nil {
			return err
		}
		return l.write(ctx, account, balance+amount, lease.Fence())
	}, guard.WithLocker(l.locker))
}

// claim reads the balance and stamps the row with the fence. Stamping only at
// the write would let an earlier holder write between this read and that write.
func (l ledger) claim(ctx context.Context, account string, fence int64) (balance int64, err error) {
	err = l.db.QueryRow(ctx, `
		INSERT INTO example_ledger AS old (account, fence) VALUES ($1, $2)
		ON CONFLICT (account) DO UPDATE SET fence = $2 WHERE old.fence <= $2
		RETURNING balance`, account, fence).Scan(&balance)
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, fmt.Errorf("reading %q: %w", account, errStale)
	}
	return balance, err
}

// write sets the balance, unless the row has been claimed since.
func (l ledger) write(ctx context.Context, account string, balance, fence int64) error {
	result, err := l.db.Exec(ctx,
		`UPDATE example_ledger SET balance = $2 WHERE account = $1 AND fence = $3`, account, balance, fence)
	if err == nil && result.RowsAffected() == 0 {
		return fmt.Errorf("writing %q: %w", account, errStale)
	}
	return err
}

func lockKey(account string) string { return "account::" + account }
