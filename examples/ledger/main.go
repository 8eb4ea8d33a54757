// Ledger guards a PostgreSQL row with a lease's fence, so that a holder that was
// paused past its lease cannot overwrite a later holder's work. It makes 100
// deposits of 1 at once, in the table example_ledger, and prints the balance.
//
// The code to copy is in ledger.go. This is a module of its own, so run it from
// its folder:
//
//	REDIS_URL=redis://localhost:6379 DATABASE_URL=postgres://localhost/test go run .
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/latchkey/latchkey/examples/internal/redisurl"
	"github.com/latchkey/latchkey/guard"
)

func main() {
	balance, err := run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the balance is", balance)
}

func run(ctx context.Context) (balance int64, err error) {
	l, closeLedger, err := open(ctx)
	if err != nil {
		return 0, err
	}
	defer closeLedger()
	if _, err := l.db.Exec(ctx, schema); err != nil {
		return 0, err
	}
	var deposits errgroup.Group
	for range 100 {
		deposits.Go(func() error { return l.deposit(ctx, "savings", 1) })
	}
	if err := deposits.Wait(); err != nil {
		return 0, err
	}
	err = l.db.QueryRow(ctx, `SELECT balance FROM example_ledger WHERE account = 'savings'`).Scan(&balance)
	return balance, err
}

// open prepares clients for the servers in REDIS_URL and DATABASE_URL.
func open(ctx context.Context) (l ledger, closeLedger func(), err error) {
	databaseURL := os.Getenv("DATABASE_URL")
	if databaseURL == "" {
		return l, nil, errors.New("set DATABASE_URL to postgres://[user:password@]host/database")
	}
	rdb, err := redisurl.Open(os.Getenv("REDIS_URL"))
	if err != nil {
		return l, nil, err
	}
	if l.locker, err = guard.New(rdb, guard.WithPrefix("example:ledger:")); err == nil {
		l.db, err = pgxpool.New(ctx, databaseURL)
	}
	if err != nil {
		return l, nil, errors.Join(err, rdb.Close())
	}
	return l, func() {
		if err := errors.Join(l.locker.Shutdown(context.WithoutCancel(ctx)), rdb.Close()); err != nil {
			log.Print(err)
		}
		l.db.Close()
	}, nil
}
