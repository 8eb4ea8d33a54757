package faults

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Instant is a reading of the machine's monotonic clock, which all processes share.
type Instant int64

// Now reads the clock.
func Now() Instant {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err)
	}
	return Instant(ts.Nano())
}

// String gives the time of day, to match the servers' logs.
func (i Instant) String() string {
	return time.Now().Add(time.Duration(i - Now())).Format("15:04:05.000000")
}

// Span is a stretch of time.
type Span struct{ From, To Instant }

// Outcome is what became of a call's access to its register.
type Outcome uint8

// The outcomes.
const (
	Untouched Outcome = iota // no read or write counts
	Read                     // read under a shared lease that was still live afterwards
	Written                  // the write was confirmed
	Refused                  // the write is said not to have happened
	Unknown                  // the write may have happened
)

// NoKey is Call.Also for a call that locks one key.
const NoKey = -1

// Call is what one function did under its lock. Each call writes its own ID to
// the register, so a value names its writer; an empty register reads as 0.
type Call struct {
	ID        int64
	Key, Also int32 // Also is the second key of a DoAll
	Limit     int32 // 1 is exclusive, 0 shared, more a semaphore
	Fence     int64
	Live      Span // the lease was live throughout; To is 0 if it was never seen live

	Outcome  Outcome
	Access   Span  // of the write, or for Read of the read
	Saw      int64 // the value read
	Replaced int64 // the value that a confirmed write overwrote
}

// CallID numbers a worker's calls so that the worker can be read off in decimal.
func CallID(worker int, n int64) int64 { return int64(worker)*1e9 + n }

// Record appends the call's present state to w in one write, so that it is on
// file even if the process is killed next.
func (c *Call) Record(w io.Writer) error { return binary.Write(w, binary.LittleEndian, c) }

// ReadHistory returns the last recorded state of each call in a file.
func ReadHistory(path string) ([]Call, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	records := make([]Call, len(data)/binary.Size(Call{}))
	if err := binary.Read(bytes.NewReader(data), binary.LittleEndian, records); err != nil {
		return nil, err
	}
	var calls []Call
	index := map[int64]int{}
	for _, c := range records {
		if i, ok := index[c.ID]; ok {
			calls[i] = c
			continue
		}
		index[c.ID] = len(calls)
		calls = append(calls, c)
	}
	return calls, nil
}
