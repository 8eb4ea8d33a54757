package middleware

import (
	"cmp"
	"errors"
	"net/http"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"
)

// chi fills in a parameter only on reaching the router that declares it, and
// has no hook between that and the handler. So a lock that stands higher up
// works out the rest of the route beforehand.

// A router is what one lock has learnt about one chi router.
type router struct {
	chi.Router
	lock      *lock
	rewriters chi.Middlewares // those that run after the lock

	mu     sync.RWMutex
	mounts map[endpoint]*router // nil where the endpoint is a handler
}

type endpoint struct{ method, pattern string }

// rewriterFiles matches the sources of chi's middleware that steers routing and
// has no other effect, so can be run twice. Importing their package to compare
// functions would publish pprof and expvar on http.DefaultServeMux.
var rewriterFiles = regexp.MustCompile(`go-chi/chi/.*middleware/(strip|clean_path|url_format|get_head|path_rewrite)\.go$`)

var methods = []string{
	http.MethodConnect, http.MethodDelete, http.MethodGet, http.MethodHead, http.MethodOptions,
	http.MethodPatch, http.MethodPost, http.MethodPut, "QUERY", http.MethodTrace,
}

// root returns l's view of the router at which a request came in, if there is one.
func (l *lock) root(routes chi.Routes) *router {
	mux, ok := routes.(*chi.Mux)
	if !ok {
		return nil
	}
	rt, ok := l.routers.Load(mux)
	if !ok {
		rt, _ = l.routers.LoadOrStore(mux, l.newRouter(mux))
	}
	return rt.(*router)
}

func (l *lock) newRouter(mux chi.Router) *router {
	rt := &router{Router: mux, lock: l, mounts: make(map[endpoint]*router)}
	for _, mw := range mux.Middlewares() {
		code := reflect.ValueOf(mw).Pointer()
		if file, _ := runtime.FuncForPC(code).FileLine(code); rewriterFiles.MatchString(file) {
			rt.rewriters = append(rt.rewriters, mw)
		} else if code == reflect.ValueOf(l.wrap).Pointer() && mw(nil).(*handler).lock == l {
			rt.rewriters = nil // those before the lock have done their work
		}
	}
	return rt
}

// current follows from the root rt the patterns matched so far. It returns the
// router that comes next, or nil if they end at a handler.
func (rt *router) current(route *chi.Context, method string) *router {
	for _, pattern := range route.RoutePatterns {
		if rt != nil {
			rt = rt.mounted(endpoint{cmp.Or(route.RouteMethod, method), pattern})
		}
	}
	return rt
}

// mounted returns the router to which a matched endpoint leads, if any.
func (rt *router) mounted(e endpoint) *router {
	rt.mu.RLock()
	sub, ok := rt.mounts[e]
	rt.mu.RUnlock()
	if ok {
		return sub
	}
	// Mount("/a") matches "/a", "/a/" and "/a/*", but lists only the last.
	mount := strings.TrimSuffix(strings.TrimSuffix(e.pattern, "*"), "/") + "/*"
	for _, route := range rt.Routes() {
		if route.Pattern == e.pattern && route.Handlers[e.method] != nil {
			sub = nil
			break
		}
		if mux, ok := route.SubRoutes.(chi.Router); ok && route.Pattern == mount {
			sub = rt.lock.newRouter(mux)
		}
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.mounts[e] = sub
	return sub
}

// enter moves route past the mount that it last matched, as chi does, unless
// chi has done so already.
func enter(route *chi.Context) {
	if len(route.RoutePatterns) == 0 {
		return
	}
	values := route.URLParams.Values
	if !strings.HasSuffix(route.RoutePatterns[len(route.RoutePatterns)-1], "*") {
		route.RoutePath = "/"
	} else if rest := &values[len(values)-1]; *rest != "" || route.RoutePath == "" {
		route.RoutePath, *rest = "/"+*rest, ""
	}
}

// rehearse routes the stand-in r, whose route context is route, from rt down to
// a handler. If there is none, it gives the router's answer and returns nil.
func (rt *router) rehearse(w http.ResponseWriter, r *http.Request, route *chi.Context) *http.Request {
	for _, rewrite := range rt.rewriters {
		var passed *http.Request
		rewrite(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { passed = r })).ServeHTTP(w, r)
		if r = passed; r == nil {
			return nil
		}
	}

	method := cmp.Or(route.RouteMethod, r.Method)
	path := cmp.Or(route.RoutePath, r.URL.RawPath, r.URL.Path, "/")
	found := chi.NewRouteContext()
	if rt.Find(found, method, path); len(found.RoutePatterns) == 0 {
		rt.refuse(w, r, path)
		return nil
	}
	// Find also goes through mounted routers, but without their rewriters, so
	// take only what it matched in this one.
	pattern := found.RoutePatterns[0]
	route.RoutePatterns = append(route.RoutePatterns, pattern)
	for i, name := range found.URLParams.Keys {
		route.URLParams.Add(name, found.URLParams.Values[i])
		r.SetPathValue(name, found.URLParams.Values[i])
		if name == "*" {
			break
		}
	}

	sub := rt.mounted(endpoint{method, pattern})
	if sub == nil {
		r.Pattern = route.RoutePattern()
		return r
	}
	route.RoutePath = ""
	enter(route)
	return sub.rehearse(w, r, route)
}

// refuse gives rt's answer for a path that has no handler for r's method.
func (rt *router) refuse(w http.ResponseWriter, r *http.Request, path string) {
	mux, ok := rt.Router.(*chi.Mux)
	if !ok {
		mux = chi.NewMux()
	}
	allowed := slices.DeleteFunc(slices.Clone(methods), func(method string) bool {
		return !rt.Match(chi.NewRouteContext(), method, path)
	})
	if len(allowed) == 0 && slices.Contains(methods, r.Method) {
		mux.NotFoundHandler()(w, r)
		return
	}
	w.Header()["Allow"] = allowed
	mux.MethodNotAllowedHandler()(w, r)
}

var errRerouted = errors.New("middleware: the path was rewritten after the lock was taken, so the key may be wrong; mount the lock below the rewriting middleware")

// rerouted reports whether chi gave r other parameters than its stand-in got.
// Only middleware that is not chi's own can cause that, and only hindsight shows it.
func rerouted(r, standIn *http.Request) bool {
	if r == standIn {
		return false
	}
	actual, rehearsed := chi.RouteContext(r.Context()), chi.RouteContext(standIn.Context())
	return actual != nil && slices.ContainsFunc(rehearsed.URLParams.Keys, func(name string) bool {
		value := actual.URLParam(name)
		return name != "*" && value != "" && !slices.Contains(rehearsed.URLParams.Values, value)
	})
}
