//go:build !linux

package relay

import (
	"context"
	"time"
)

// alarm sleeps on Go's timers, which kqueue keeps finer than a millisecond.
type alarm struct{}

func (alarm) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func (alarm) close() {}
