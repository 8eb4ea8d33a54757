package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// runTimeout is how long a run may overstay before its callers are given up.
const runTimeout = time.Minute

// A trial is one run of one contender. It has keys and connections of its own,
// so that nothing an earlier run left behind gets in its way.
type trial struct {
	cleanups
	ctx      context.Context
	site     *site
	duration time.Duration
	id       int
	mutex    sync.Mutex // the lock of the mutex contender
}

func (t *trial) key(name string) string { return fmt.Sprintf("run%d:%s", t.id, name) }

// clients connects to each of the site's stores. A pool of 0 is go-redis's default.
func (t *trial) clients(pool int) []redis.UniversalClient {
	var clients []redis.UniversalClient
	for _, options := range t.site.stores {
		options.PoolSize = pool
		client := redis.NewUniversalClient(&options)
		t.onClose(client.Close)
		clients = append(clients, client)
	}
	return clients
}

// open makes n instances, and takes a lock with each so that it has connected and loaded its scripts.
func (t *trial) open(s setting, n int) ([]instance, error) {
	instances := make([]instance, n)
	for i := range instances {
		var err error
		if instances[i], err = s.open(t); err != nil {
			return nil, err
		}
	}
	return instances, forEach(n, func(i int) error {
		return instances[i].lock(t.ctx, []string{t.key(fmt.Sprint("first", i))}, func(context.Context) error { return nil })
	})
}

// cleanups run last to first. They also stand in for a test, which redistest asks for.
type cleanups []func() error

func (c *cleanups) onClose(fn func() error) { *c = append(*c, fn) }

func (c *cleanups) close() (err error) {
	for _, fn := range slices.Backward(*c) {
		err = errors.Join(err, fn())
	}
	return err
}

func (c *cleanups) Helper()                          {}
func (c *cleanups) Cleanup(fn func())                { c.onClose(func() error { fn(); return nil }) }
func (c *cleanups) Skipf(format string, args ...any) { c.Fatalf(format, args...) }

func (c *cleanups) Fatalf(format string, args ...any) {
	log.Fatal(errors.Join(fmt.Errorf(format, args...), c.close()))
}
