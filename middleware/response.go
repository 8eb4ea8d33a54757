package middleware

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
)

var errFinished = errors.New("middleware: write after the handler returned")

// A response is the ResponseWriter that the handler sees. It holds the response
// back for as long as it can, so that the lock is free before the client is
// waited for, and so that a success can be withdrawn if the lease is lost.
type response struct {
	client
	limit  int
	header http.Header // the handler's own, so that a withdrawn response leaves no trace

	// mu guards the rest. It keeps a stray goroutine of the handler from writing
	// to a buffer that another request has since taken from the pool.
	mu       sync.Mutex
	status   int
	frozen   http.Header // header as it was when status was set; later changes are trailers
	buf      *bytes.Buffer
	sent     bool      // the status can no longer be changed
	err      error     // why nothing more can be written
	stalled  *transfer // a write that was given up on, and may still be using w
	cutShort bool      // the client will see that the stalled response is incomplete
}

func (r *response) Header() http.Header {
	if r.header == nil {
		r.header = r.w.Header().Clone()
	}
	return r.header
}

// Unwrap lets [http.ResponseController] reach the connection's deadlines.
func (r *response) Unwrap() http.ResponseWriter { return r.w }

func (r *response) WriteHeader(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		r.setStatus(status)
	} else if r.status == 0 && r.err == nil {
		r.inform(status)
	}
}

func (r *response) setStatus(status int) {
	if r.status == 0 && r.err == nil {
		r.status, r.frozen = status, r.header.Clone()
	}
}

// inform sends a 1xx response at once, which is its whole use.
func (r *response) inform(status int) {
	header, outer := r.header.Clone(), r.w.Header().Clone()
	r.Header() // must not be copied from w later, when a stalled write may own that
	r.err = r.transmit(func() error {
		r.setHeader(header)
		r.w.WriteHeader(status)
		r.setHeader(outer)
		return nil
	})
}

func (r *response) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setStatus(http.StatusOK)
	switch {
	case r.err != nil:
		return 0, r.err
	case len(p) == 0:
		return 0, nil
	case r.status == http.StatusNoContent || r.status == http.StatusNotModified:
		return 0, http.ErrBodyNotAllowed
	case r.buf == nil:
		r.buf = getBuffer()
	}
	if r.buf.Len()+len(p) <= r.limit {
		return r.buf.Write(p)
	}
	// Even a large p goes through buf: a stalled write outlives this call.
	n := 0
	for chunk := range slices.Chunk(p, chunkSize) {
		r.buf.Write(chunk)
		if r.err = r.spill(); r.err != nil {
			break
		}
		n += len(chunk)
	}
	return n, r.err
}

func (r *response) Flush() { _ = r.FlushError() } // the next Write reports it

// FlushError is Flush for [http.ResponseController].
func (r *response) FlushError() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.setStatus(http.StatusOK); r.err == nil {
		r.err = r.spill()
	}
	if r.err != nil {
		return r.err
	}
	return r.transmit(http.NewResponseController(r.w).Flush)
}

// spill sends what has been held back, while the lock is still held.
func (r *response) spill() error {
	if !r.sent {
		for _, ctx := range []context.Context{r.ctx, r.lease.Context()} {
			if r.status < http.StatusBadRequest && lost(ctx) {
				return context.Cause(ctx)
			}
		}
		r.Header() // as in inform
		r.sendHeader()
	}
	for r.buf != nil && r.buf.Len() > 0 {
		chunk := r.buf.Next(chunkSize)
		if err := r.transmit(func() error { _, err := r.w.Write(chunk); return err }); err != nil {
			return err
		}
	}
	return nil
}

// transmit runs a write under the stall limit.
func (r *response) transmit(op func() error) error {
	stalled, err := r.await(op)
	if stalled != nil {
		r.stalled, r.err, r.sent = stalled, err, true
		r.cutShort = http.NewResponseController(r.w).SetWriteDeadline(past) == nil
		r.stopReading() // net/http drains the request body before its first write
	}
	return err
}

func (r *response) sendHeader() {
	r.sent = true
	r.setHeader(r.frozen)
	r.w.WriteHeader(r.status)
}

// setHeader makes w's header equal to h, unless the handler never made one.
func (r *response) setHeader(h http.Header) {
	if h != nil {
		dst := r.w.Header()
		clear(dst)
		maps.Copy(dst, h)
	}
}

// finish sends the rest of the response, once the lock is released. If the
// lease was lost and a success is still held back, it sends nothing and says why.
func (r *response) finish(req *http.Request, lockErr error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stalled != nil {
		if !r.cutShort && req.Context().Value(http.ServerContextKey) != nil {
			panic(http.ErrAbortHandler) // or the server would end the response as if it were whole
		}
		return nil
	}
	if err := cmp.Or(lockErr, r.err); err != nil && !r.sent && r.status < http.StatusBadRequest {
		return err
	}
	if !r.sent && r.status != 0 {
		r.sendHeader()
	}
	if r.buf != nil && r.buf.Len() > 0 {
		_, _ = r.w.Write(r.buf.Bytes()) // nobody is left to tell
	}
	r.setHeader(r.header)
	return nil
}

// close ends the use of w, also after a panic.
func (r *response) close() {
	r.client.close()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stalled != nil {
		<-r.stalled.ended
	}
	putBuffer(r.buf)
	r.buf, r.err = nil, errFinished
}
