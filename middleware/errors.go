package middleware

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/keyfunc"
)

// ErrBadKey means that a request gave no usable key: a value was missing,
// malformed or too long. It is joined with the Keyer's own error.
var ErrBadKey = errors.New("middleware: the request gives no lock key")

// statusClientGone is nginx's code for a request that its client abandoned.
// With no status at all, net/http and access logs would report 200.
const statusClientGone = 499

// A problem is an error as RFC 9457 has it.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

// WriteError is the default [Config.OnError]. It answers in
// application/problem+json, and reveals no key, token or detail of Redis.
//
//	ErrBadKey                              400
//	guard.ErrBusy                          409, Retry-After
//	guard.ErrUnavailable, guard.ErrClosed  503, Retry-After
//	guard.ErrLost                          500, "outcome unknown"
//	any other                              500
func WriteError(w http.ResponseWriter, _ *http.Request, err error) {
	status, detail := classify(err)
	h := w.Header()
	h.Del("Content-Length")
	h.Set("Content-Type", "application/problem+json")
	h.Set("Cache-Control", "no-store")
	if status == http.StatusConflict || status == http.StatusServiceUnavailable {
		h.Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(problem{"about:blank", http.StatusText(status), status, detail}) // nobody is left to tell
}

func classify(err error) (status int, detail string) {
	switch {
	case errors.Is(err, guard.ErrLost): // first, so that nothing joined with it invites a retry
		return http.StatusInternalServerError, "outcome unknown: the lock was lost while the request ran"
	case errors.Is(err, ErrBadKey):
		if value, ok := errors.AsType[*keyfunc.ValueError](err); ok {
			return http.StatusBadRequest, value.Name + " " + value.Reason
		}
		return http.StatusBadRequest, "the request does not identify a resource"
	case errors.Is(err, guard.ErrBusy):
		return http.StatusConflict, "the resource is busy; the request was not run"
	case errors.Is(err, guard.ErrUnavailable), errors.Is(err, guard.ErrClosed), errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable, "the resource cannot be locked now; the request was not run"
	}
	return http.StatusInternalServerError, "the resource cannot be locked; the request was not run"
}

// fail answers r with err. routed is r with its route filled in.
func (l *lock) fail(w http.ResponseWriter, r, routed *http.Request, err error) {
	if errors.Is(err, context.Canceled) && !errors.Is(err, guard.ErrLost) && r.Context().Err() != nil {
		if !lost(r.Context()) {
			w.WriteHeader(statusClientGone)
			return
		}
		err = context.Cause(r.Context()) // an outer lock was lost, and the client is still there
	}
	if errors.Is(err, keyfunc.ErrNoParam) && l.unrouted(r) {
		http.NotFound(w, r)
		return
	}
	if status, _ := classify(err); status == http.StatusInternalServerError || errors.Is(err, guard.ErrUnavailable) && l.outageIsNews() {
		l.log(routed, err)
	}
	l.OnError(w, r, err)
}

// outageIsNews is true once in ten seconds, since an outage fails every request.
func (l *lock) outageIsNews() bool {
	last, now := l.outage.Load(), time.Now()
	return (last == nil || now.Sub(*last) > 10*time.Second) && l.outage.CompareAndSwap(last, &now)
}

func (l *lock) log(r *http.Request, err error) {
	l.Locker.Logger().ErrorContext(r.Context(), "latchkey: locked request failed",
		"template", l.name, "method", r.Method, "route", r.Pattern, "error", err)
}

// lost reports whether ctx ended because a lease did.
func lost(ctx context.Context) bool {
	return ctx.Err() != nil && errors.Is(context.Cause(ctx), guard.ErrLost)
}
