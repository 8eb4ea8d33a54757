// Package middleware runs HTTP handlers under Latchkey locks, on chi and on
// [http.ServeMux].
//
//	lock := middleware.Lock(locker, keyfunc.Template("product::{id:int}"))
//	router.With(lock).Post("/products/{id}/buy", buy)
//
// A handler never runs without its lock, and a client cannot keep a lock by
// stalling: small bodies are read before the lock is taken and sent after it is
// released, and for larger ones a read or write fails once it has stalled for a
// whole lease.
package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/keyfunc"
)

// The limits of package guard. They are checked here as well because guard's
// error does not tell a client's over-long value from a fault of the server.
const (
	maxKeyLen = 1024
	maxKeys   = 1000
)

// Config holds the settings of the middleware. The zero value is ready to use.
type Config struct {
	// Locker takes the locks, and its logger gets the middleware's errors.
	// If nil, it is the one given to [guard.SetDefault].
	Locker *guard.Locker

	// OnError answers a request that was refused, or whose lease was lost before
	// its response went out. It is not called for a client that has gone away.
	// If nil, it is [WriteError].
	OnError func(http.ResponseWriter, *http.Request, error)

	// RequestBuffer is how many bytes of the body are read before a request
	// queues. Zero means 64 KiB. A negative value reads none, which suits a
	// client that waits for the response before it sends more.
	RequestBuffer int

	// ResponseBuffer is the size of the largest response that is held back until
	// the lock is released. Zero means 64 KiB. A negative value holds back no body.
	ResponseBuffer int
}

// Lock returns middleware that runs each request under the locks that key names.
// The handler's context carries the lease; see [guard.LeaseFrom]. A request that
// cannot have its locks gets the answer of [WriteError], and one that matches no
// route gets the router's own 404 or 405.
//
// A nil Locker means the default one. Lock panics if key is nil.
func Lock(l *guard.Locker, key keyfunc.Keyer, opts ...guard.Option) func(http.Handler) http.Handler {
	return Config{Locker: l}.Lock(key, opts...)
}

// RWLock is [Lock], except that GET, HEAD and OPTIONS requests share the lock.
func RWLock(l *guard.Locker, key keyfunc.Keyer, opts ...guard.Option) func(http.Handler) http.Handler {
	return Config{Locker: l}.RWLock(key, opts...)
}

// Lock is the function [Lock] with c's settings.
func (c Config) Lock(key keyfunc.Keyer, opts ...guard.Option) func(http.Handler) http.Handler {
	return newLock(c, key, opts).wrap
}

// RWLock is the function [RWLock] with c's settings.
func (c Config) RWLock(key keyfunc.Keyer, opts ...guard.Option) func(http.Handler) http.Handler {
	l := newLock(c, key, opts)
	l.readOpts = append(slices.Clip(l.opts), guard.Shared())
	return l.wrap
}

// A lock is one middleware, which may wrap many handlers.
type lock struct {
	Config
	keyer    keyfunc.Keyer
	name     string // the template, if there is one
	opts     []guard.Option
	readOpts []guard.Option            // for GET, HEAD and OPTIONS
	outage   atomic.Pointer[time.Time] // when ErrUnavailable was last logged
	routers  sync.Map                  // *chi.Mux to *router
	matchers sync.Map                  // a ServeMux pattern to a ServeMux that has no other
}

func newLock(c Config, keyer keyfunc.Keyer, opts []guard.Option) *lock {
	if keyer == nil {
		panic("middleware: nil Keyer")
	}
	if c.OnError == nil {
		c.OnError = WriteError
	}
	c.RequestBuffer = max(cmp.Or(c.RequestBuffer, chunkSize), 0)
	c.ResponseBuffer = max(cmp.Or(c.ResponseBuffer, chunkSize), 0)

	l := &lock{Config: c, keyer: keyer, opts: []guard.Option{guard.WithLocker(c.Locker)}}
	if s, ok := keyer.(fmt.Stringer); ok && s.String() != "" {
		l.name = s.String()
		l.opts = append(l.opts, guard.WithName(l.name))
	}
	l.opts = slices.Clip(append(l.opts, opts...))
	l.readOpts = l.opts
	return l
}

func (l *lock) wrap(next http.Handler) http.Handler {
	return &handler{lock: l, next: insideTimeout(next, l.wrap)}
}

type handler struct {
	*lock
	next http.Handler
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r, err := ownRoute(w, r)
	if err != nil {
		h.fail(w, r, r, err)
		return
	}
	routed := h.route(w, r)
	if routed == nil {
		return
	}
	keys, err := h.keys(routed)
	if routed != r {
		// A Keyer may have parsed the form, or read the body and put it back.
		r.Body, r.Form, r.PostForm, r.MultipartForm = routed.Body, routed.Form, routed.PostForm, routed.MultipartForm
	}
	if err == nil {
		err = h.serve(w, r, routed, keys)
	}
	if err != nil {
		h.fail(w, r, routed, err)
	}
}

func (l *lock) keys(r *http.Request) ([]string, error) {
	keys, err := l.keyer.Keys(r)
	switch {
	case errors.Is(err, keyfunc.ErrNoParam):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrBadKey, err)
	case len(keys) == 0 || len(keys) > maxKeys:
		return nil, fmt.Errorf("%w: it has %d keys, want 1 to %d", ErrBadKey, len(keys), maxKeys)
	}
	for _, key := range keys {
		if key == "" || len(key) > maxKeyLen {
			return nil, fmt.Errorf("%w: a key has %d bytes, want 1 to %d", ErrBadKey, len(key), maxKeyLen)
		}
	}
	return keys, nil
}

// serve runs the next handler under the keys. It returns nil if the handler's
// own response stands; otherwise nothing has been sent.
func (h *handler) serve(w http.ResponseWriter, r, routed *http.Request, keys []string) error {
	opts, ahead := h.opts, h.RequestBuffer
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		opts = h.readOpts
	case http.MethodConnect:
		ahead = 0 // the body is a tunnel, which opens only after the response
	}

	resp := &response{client: client{w: w}, limit: h.ResponseBuffer}
	defer resp.close()
	reqBody := r.Body
	if reqBody != nil && reqBody != http.NoBody {
		b := readAhead(&resp.client, reqBody, ahead)
		defer b.Close()
		reqBody = b
	}

	_, err := guard.DoAll(r.Context(), keys, func(ctx context.Context) (struct{}, error) {
		resp.ctx = ctx
		resp.lease, _ = guard.LeaseFrom(ctx)
		locked := r.WithContext(ctx)
		locked.Body = reqBody
		h.next.ServeHTTP(resp, locked)
		// The server looks here for temporary files to remove.
		if locked.MultipartForm != r.MultipartForm {
			r.MultipartForm = locked.MultipartForm
		}
		return struct{}{}, nil
	}, opts...)

	if resp.lease == nil {
		return err
	}
	if rerouted(r, routed) {
		h.log(routed, errRerouted)
	}
	if withdrawn := resp.finish(r, err); withdrawn != nil {
		return withdrawn
	}
	if err != nil {
		h.log(routed, err)
	}
	return nil
}
