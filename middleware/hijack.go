package middleware

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Hijack hands over the connection. The stall limit stays on it until the
// handler returns.
func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status != 0 && r.err == nil {
		r.err = r.spill()
	}
	if r.err != nil {
		return nil, nil, r.err
	}
	// Hijack flushes, so it can stall like any write.
	var raw net.Conn
	var rw *bufio.ReadWriter
	if err := r.transmit(func() (err error) {
		raw, rw, err = http.NewResponseController(r.w).Hijack()
		return err
	}); err != nil {
		if stalled := r.stalled; stalled != nil {
			go func() { // if it succeeds after all, nobody else will close the connection
				if <-stalled.ended; raw != nil {
					raw.Close()
				}
			}()
		}
		return nil, nil, err
	}
	r.sent, r.err = true, http.ErrHijacked

	early, _ := rw.Peek(rw.Reader.Buffered()) // cannot fail: the bytes are there
	c := &conn{Conn: raw, client: &r.client, in: io.MultiReader(bytes.NewReader(early), raw)}
	return c, bufio.NewReadWriter(bufio.NewReader(c), bufio.NewWriter(c)), nil
}

// A conn is a hijacked connection. It sets a deadline only once a call has
// stalled, so the handler's own deadlines stand.
type conn struct {
	net.Conn
	client *client

	readMu  sync.Mutex // guards in
	in      io.Reader
	writeMu sync.Mutex // keeps the chunks of one Write together
}

func (c *conn) Read(p []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	defer c.watch(c.SetReadDeadline).Stop()
	return c.in.Read(p)
}

func (c *conn) Write(p []byte) (total int, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for chunk := range slices.Chunk(p, chunkSize) {
		timer := c.watch(c.SetWriteDeadline)
		n, err := c.Conn.Write(chunk)
		timer.Stop()
		if total += n; err != nil {
			return total, err
		}
	}
	return total, nil
}

// NetConn returns the connection without its stall limit, as [tls.Conn] does.
func (c *conn) NetConn() net.Conn { return c.Conn }

func (c *conn) watch(setDeadline func(time.Time) error) *time.Timer {
	return time.AfterFunc(c.client.lease.TTL(), func() {
		c.client.whileOpen(func() { _ = setDeadline(past) }) // fails only if closed, which also ends the call
	})
}
