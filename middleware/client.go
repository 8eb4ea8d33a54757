package middleware

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/latchkey/latchkey/guard"
)

// chunkSize is the default size of both buffers, and the most that one
// transfer moves, so that a slow client is not taken for a stalled one.
const chunkSize = 64 << 10

var errStalled = fmt.Errorf("middleware: the client stalled for a whole lease: %w", os.ErrDeadlineExceeded)

// past is a deadline that interrupts a blocked read or write.
var past = time.Unix(1, 0)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func getBuffer() *bytes.Buffer { return buffers.Get().(*bytes.Buffer) }

func putBuffer(b *bytes.Buffer) {
	if b != nil {
		b.Reset()
		buffers.Put(b)
	}
}

// A client is the far end of one request, for which a lock's holder waits only so long.
type client struct {
	w     http.ResponseWriter
	ctx   context.Context // the handler's; like lease, nil until the lock is granted
	lease *guard.Lease

	doneMu sync.Mutex
	done   bool // the request is over, and its connection may be serving another
}

// A transfer is a read or write that has been started.
type transfer struct {
	ended    chan struct{}
	err      error
	panicked any
}

// await runs op and returns its error. If op takes a whole lease, await returns
// errStalled and the transfer, which is still running and still owns its buffer.
//
// A deadline on the connection would be cheaper than a goroutine, but it would
// replace the server's own, which cannot be read back. Nor would it always
// work: a wrapper may hide it, and HTTP/2 must write a frame to enforce it.
func (c *client) await(op func() error) (*transfer, error) {
	t := &transfer{ended: make(chan struct{})}
	go func() {
		defer close(t.ended)
		defer func() { t.panicked = recover() }()
		t.err = op()
	}()
	timer := time.NewTimer(c.lease.TTL())
	defer timer.Stop()
	select {
	case <-t.ended:
		if t.panicked != nil {
			panic(t.panicked) // where the handler's Recoverer can see it
		}
		return nil, t.err
	case <-timer.C:
		return t, errStalled
	}
}

// whileOpen calls cut unless the request is over.
func (c *client) whileOpen(cut func()) {
	c.doneMu.Lock()
	defer c.doneMu.Unlock()
	if !c.done {
		cut()
	}
}

// stopReading interrupts a stalled read, where the writer allows it.
// The handler has been set free either way.
func (c *client) stopReading() {
	c.whileOpen(func() { _ = http.NewResponseController(c.w).SetReadDeadline(past) })
}

func (c *client) close() {
	c.whileOpen(func() { c.done = true })
}
