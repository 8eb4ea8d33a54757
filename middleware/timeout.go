package middleware

import (
	"context"
	"net/http"
	"reflect"
	"time"

	"github.com/go-chi/chi/v5"
)

// http.TimeoutHandler returns while its handler is still running. This file
// keeps that handler's lock, and its route parameters, until it really ends.

var timeoutHandler = reflect.TypeOf(http.TimeoutHandler(nil, 0, ""))

// insideTimeout turns TimeoutHandler(h) into TimeoutHandler(lock(h)), and leaves
// any other handler as it is. The inner lock re-enters the outer one, which is
// then held until both have ended. net/http has no accessor for h.
func insideTimeout(next http.Handler, lock func(http.Handler) http.Handler) http.Handler {
	if reflect.TypeOf(next) != timeoutHandler {
		return next
	}
	clone := reflect.New(timeoutHandler.Elem())
	clone.Elem().Set(reflect.ValueOf(next).Elem())
	field := clone.Elem().FieldByName("handler")
	inner := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Interface().(*http.Handler)
	*inner = lock(*inner)
	return clone.Interface().(http.Handler)
}

// ownRoute gives r a copy of chi's route context if r may outlive the router's
// ServeHTTP, which hands the original to another request. Otherwise it keeps
// the original, in which outer middleware looks for the final route.
func ownRoute(w http.ResponseWriter, r *http.Request) (*http.Request, error) {
	ctx := r.Context()
	route := chi.RouteContext(ctx)
	if _, timed := ctx.Deadline(); route == nil || !timed || reachesServer(w) {
		return r, nil
	}
	// The original is not given away before ctx ends, so a copy made between
	// these two checks is this request's.
	if err := ctx.Err(); err != nil {
		return r, err
	}
	r = r.WithContext(context.WithValue(ctx, chi.RouteCtxKey, route.Clone()))
	return r, ctx.Err()
}

// reachesServer reports whether w unwraps to the server's own writer, which
// TimeoutHandler's does not.
func reachesServer(w http.ResponseWriter) bool {
	for {
		switch t := w.(type) {
		case interface{ Unwrap() http.ResponseWriter }:
			w = t.Unwrap()
		case interface{ SetWriteDeadline(time.Time) error }:
			return true
		default:
			return false
		}
	}
}
