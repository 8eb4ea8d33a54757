package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// compare holds one sale for each lock and prints a row for each. It fails
// unless Latchkey sold exactly the stock.
func compare(ctx context.Context, s shop, f *fleet, stock int) error {
	attempts := attemptsPerUnit * stock
	fmt.Printf("%d buyers make %d attempts on a stock of %d, through %d server processes.\n\n", buyers, attempts, stock, servers)
	fmt.Printf("%-8s %8s %9s %11s %9s\n", "lock", "sold", "oversold", "requests/s", "p99")

	var t tally
	for _, lock := range locks {
		if err := s.restock(ctx, stock); err != nil {
			return err
		}
		draw, erase := progressBar(lock.name, attempts)
		t = rush(ctx, f.buyURLs(lock.name), attempts, draw)
		erase()
		if err := ctx.Err(); err != nil {
			return err
		}
		fmt.Printf("%-8s %8d %9d %11.0f %9s\n", lock.name, t.sold, max(t.sold-stock, 0), t.rate(), millis(t.p99()))
		if t.failed > 0 {
			fmt.Printf("  %d attempts failed, the first because %v\n", t.failed, t.failure)
		}
	}

	// Latchkey's sale was the last.
	left, err := s.rdb.Get(ctx, s.stockKey(product)).Int()
	if err != nil {
		return fmt.Errorf("reading the stock: %w", err)
	}
	if t.sold != stock || left != 0 {
		return fmt.Errorf("with Latchkey, %d of %d were sold and %d are left", t.sold, stock, left)
	}
	fmt.Printf("\nLatchkey sold exactly the stock.\n")
	if t.slowestTrace != "" {
		fmt.Printf("Its slowest purchase took %s: trace %s\n", millis(t.slowest), t.slowestTrace)
	}
	return nil
}

// keepOpen leaves the shop to the user's own buyers until ctx ends.
func keepOpen(ctx context.Context, s shop, f *fleet, stock int) error {
	if err := s.restock(ctx, stock); err != nil {
		return err
	}
	fmt.Printf("%d server processes share a stock of %d. They answer 200 for a sale and 410 once it is sold out.\n\n", servers, stock)
	for _, url := range f.buyURLs(latchkey) {
		fmt.Println("  curl -X POST", url)
	}
	fmt.Println("\nCtrl-C closes the shop.")
	<-ctx.Done()
	return nil
}

func (s shop) restock(ctx context.Context, stock int) error {
	if err := s.rdb.Set(ctx, s.stockKey(product), stock, 0).Err(); err != nil {
		return fmt.Errorf("setting the stock: %w", err)
	}
	return nil
}

// progressBar draws on the current line of a terminal, and nowhere else.
func progressBar(label string, total int) (draw func(done int), erase func()) {
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		return func(int) {}, func() {}
	}
	const width = 38
	drawn := -1
	draw = func(done int) {
		if filled := int(float64(done) / float64(total) * width); filled != drawn {
			drawn = filled
			fmt.Printf("\r%-8s [%-*s]", label, width, strings.Repeat("#", filled))
		}
	}
	draw(0)
	return draw, func() { fmt.Print("\r\x1b[K") }
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
