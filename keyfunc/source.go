package keyfunc

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"
)

// A source reads a placeholder's decoded value from a request.
type source func(*http.Request) (string, error)

func queryParam(name, key string) source {
	return func(r *http.Request) (string, error) { return sole(name, r.URL.Query()[key]) }
}

func header(name, key string) source {
	key = http.CanonicalHeaderKey(key)
	if key == "Host" { // net/http moves it out of the map
		return func(r *http.Request) (string, error) { return r.Host, nil }
	}
	return func(r *http.Request) (string, error) { return sole(name, r.Header[key]) }
}

// sole refuses repeats that differ: there is no telling which the handler reads.
func sole(name string, values []string) (string, error) {
	if len(values) == 0 {
		return "", nil
	}
	if slices.ContainsFunc(values, func(v string) bool { return v != values[0] }) {
		return "", &ValueError{name, "is repeated with different values"}
	}
	return values[0], nil
}

func routeParam(name string) source {
	remainder := "{" + name + "...}" // the only ServeMux wildcard that can be empty
	return func(r *http.Request) (string, error) {
		value := r.PathValue(name)
		if route := chi.RouteContext(r.Context()); route != nil && slices.Contains(route.URLParams.Keys, name) {
			// Where the two disagree, the router nearer to the handler counts.
			param := route.URLParam(name)
			if value == param || value == "" || r.Pattern == route.RoutePattern() {
				return decodeParam(name, param, route, r.URL)
			}
		}
		if value == "" && !strings.Contains(r.Pattern, remainder) {
			return "", fmt.Errorf("%w: {%s}", ErrNoParam, name)
		}
		return value, nil
	}
}

// decodeParam decodes a parameter if chi has not. chi cuts parameters from
// URL.RawPath when there is one, except that StripSlashes and URLFormat make it
// use the decoded URL.Path. It does not record which, so the values must tell.
func decodeParam(name, value string, route *chi.Context, u *url.URL) (string, error) {
	if u.RawPath == "" || !strings.Contains(value, "%") {
		return value, nil
	}
	decoded, err := url.PathUnescape(value)
	if route.RoutePath != "" {
		if err != nil || !cutFrom(u.RawPath, route) {
			return value, nil
		}
		if cutFrom(u.Path, route) {
			return "", &ValueError{name, "is percent-encoded ambiguously"}
		}
	}
	if err != nil {
		return "", &ValueError{name, "has a broken percent-escape"}
	}
	return decoded, nil
}

// cutFrom reports whether the route's parameters all occur in path, in order.
func cutFrom(path string, route *chi.Context) bool {
	for _, value := range route.URLParams.Values {
		var found bool
		if _, path, found = strings.Cut(path, value); !found {
			return false
		}
	}
	return true
}
