// Package faults is the fault suite. Worker processes do read-modify-write
// under locks while a seeded schedule breaks clients, servers and the network
// between them. Afterwards [Check] examines what the workers recorded.
//
//	go test ./internal/faults             # each kind of fault once
//	go test ./internal/faults -seed 7     # another schedule
//	go test ./internal/faults -run Faults -long -v -timeout 30m
//	go test ./internal/faults -run Faults/sentinel -only FAILOVER -rounds 30 -artifacts
//
// This package holds what the tests and the worker share.
package faults

import (
	"fmt"
	"time"
)

// Topology is a way to deploy Redis.
type Topology string

// The topologies.
const (
	Single   Topology = "single"
	Sentinel Topology = "sentinel"
	Cluster  Topology = "cluster"
	Quorum   Topology = "quorum"
)

// Config is a worker's one argument, as JSON.
type Config struct {
	ID       int // unique in a run, also across restarts; at least 1
	Seed     uint64
	Topology Topology
	Addrs    []string          // the servers, or the Sentinels
	Master   string            // the name that the Sentinels watch
	Relays   map[string]string // the address to dial in place of each server's
	Store    string            // under a quorum, the server that has the data
	Rest     time.Duration     // the longest that a caller rests between calls
	History  string            // the file to record calls in
}

// The lines a worker takes on its standard input. It answers each with the
// number of functions that it has run since its last answer.
const (
	// Mark is answered once each caller that never holds for long has had a lock again.
	Mark = "mark"
	// Stop is answered once every call has returned and the Locker has shut down
	// without leaving a goroutine or a connection.
	Stop = "stop"
)

// The workload's sizes.
const (
	// HotKeys is the number of keys, from 0, that are contended all the time.
	HotKeys = 3
	// Keys is the number of keys in all.
	Keys = 24
	// TTL is the lease on most keys. Most faults outlast it.
	TTL = 500 * time.Millisecond
	// LongTTL is the longest lease. It can outlast a failover.
	LongTTL = 3 * time.Second
)

// ValuePrefix starts every value written, so that a relay can pick out writes.
const ValuePrefix = "value-"

// LockKey names the lock with the given number.
func LockKey(key int32) string { return fmt.Sprintf("lock:{%d}", key) }

// DataKey names the register that LockKey(key) protects, in the same slot.
func DataKey(key int32) string { return fmt.Sprintf("data:{%d}", key) }
