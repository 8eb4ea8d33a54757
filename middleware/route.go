package middleware

import (
	"context"
	"net/http"
	"reflect"

	"github.com/go-chi/chi/v5"
)

// route returns r with the route parameters that its final handler will see.
// Where routing is not over, that is a copy on which the rest of it has been
// rehearsed. If there is no route, it gives the router's answer and returns nil.
func (h *handler) route(w http.ResponseWriter, r *http.Request) *http.Request {
	if route := chi.RouteContext(r.Context()); route != nil && !h.unrouted(r) {
		if rt := h.root(route.Routes).current(route, r.Method); rt != nil {
			route = route.Clone()
			enter(route)
			return rt.rehearse(w, h.standIn(r, route), route)
		}
	}

	// The lock may also wrap a whole router.
	for next := h.next; ; {
		switch mux := next.(type) {
		case *http.ServeMux:
			if next, r = h.match(mux, w, r); r == nil {
				return nil
			}
		case *chi.Mux:
			route := &chi.Context{Routes: mux}
			if outer := chi.RouteContext(r.Context()); outer != nil {
				route = outer.Clone()
			}
			return h.root(mux).rehearse(w, h.standIn(r, route), route)
		default:
			return r
		}
	}
}

// standIn returns a copy of r that can be routed and rewritten without harm to r.
func (l *lock) standIn(r *http.Request, route *chi.Context) *http.Request {
	r = r.WithContext(&rehearsal{r.Context(), l, route})
	u := *r.URL
	r.URL = &u
	return r
}

// A rehearsal is the context of a stand-in.
type rehearsal struct {
	context.Context
	lock  *lock
	route *chi.Context
}

func (c *rehearsal) Value(key any) any {
	switch key {
	case chi.RouteCtxKey:
		return c.route
	case c.lock:
		return c
	}
	return c.Context.Value(key)
}

// unrouted reports whether l has already found that r has no route. It meets r
// again if a NotFound handler was declared in a chi Group that uses l.
func (l *lock) unrouted(r *http.Request) bool { return r.Context().Value(l) != nil }

var redirectHandler = reflect.TypeOf(http.RedirectHandler("", 0))

// match returns the handler that mux would call and the request it would pass.
// If mux would answer by itself, match lets it and returns nil.
func (l *lock) match(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) (http.Handler, *http.Request) {
	next, pattern := mux.Handler(r)
	if pattern == "" || reflect.TypeOf(next) == redirectHandler {
		next.ServeHTTP(w, r)
		return nil, nil
	}
	// Only ServeHTTP fills in path values, so use a mux that does nothing else.
	matcher, ok := l.matchers.Load(pattern)
	if !ok {
		m := http.NewServeMux()
		m.HandleFunc(pattern, func(http.ResponseWriter, *http.Request) {})
		matcher, _ = l.matchers.LoadOrStore(pattern, m)
	}
	r = r.WithContext(r.Context())
	matcher.(*http.ServeMux).ServeHTTP(w, r)
	return next, r
}
