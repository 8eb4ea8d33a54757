package middleware

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// A body is the request body that the handler sees: what was read ahead, then
// the rest under the stall limit.
type body struct {
	client *client
	rest   io.LimitedReader
	closed atomic.Bool

	// mu guards buf and err. A goroutine of the handler, such as a proxy's, may
	// still be reading when buf is due to go back to the pool.
	mu  sync.Mutex
	buf *bytes.Buffer
	err error // what follows buf
}

// readAhead reads up to limit bytes of src. An error is kept for the handler,
// which knows what to answer to, say, an [http.MaxBytesError].
func readAhead(c *client, src io.Reader, limit int) *body {
	b := &body{client: c, rest: io.LimitedReader{R: src, N: int64(limit)}, buf: getBuffer()}
	if _, b.err = b.buf.ReadFrom(&b.rest); b.err == nil && b.rest.N > 0 {
		b.err = io.EOF
	}
	return b
}

func (b *body) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	if b.buf.Len() == 0 && b.err == nil && len(p) > 0 {
		b.refill()
	}
	if b.buf.Len() == 0 {
		return 0, b.err
	}
	return b.buf.Read(p)
}

// refill reads once. It reads into buf because a stalled read goes on after the
// handler has its own slice back.
func (b *body) refill() {
	buf := b.buf
	buf.Grow(chunkSize)
	stalled, err := b.client.await(func() error {
		space := buf.AvailableBuffer()[:chunkSize]
		n, err := b.rest.R.Read(space)
		buf.Write(space[:n])
		return err
	})
	if b.err = err; stalled != nil {
		b.buf = getBuffer()
		b.client.stopReading()
	}
}

// Close leaves the real body to the server: closing it reads what remains,
// and so would wait for the client.
func (b *body) Close() error {
	if !b.closed.Swap(true) && b.mu.TryLock() {
		defer b.mu.Unlock()
		putBuffer(b.buf)
		b.buf = nil
	}
	return nil
}
