// Package keyfunc turns an HTTP request into the keys of the locks it needs.
//
// Most routes need only a [Template]:
//
//	keyfunc.Template("product::{id:int}")
package keyfunc

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// A Keyer names the locks that a request needs. It must be safe for
// concurrent use. If it is also a [fmt.Stringer], the middleware labels spans
// and metrics with that string.
type Keyer interface {
	Keys(*http.Request) ([]string, error)
}

// ErrNoParam means that a template names a parameter which the request's route
// does not declare. That is a fault of the program, not of the request.
var ErrNoParam = errors.New("keyfunc: the route has no such parameter")

// A ValueError reports a value that cannot go into a key. It never quotes the
// value, so its fields are fit to show to a client.
type ValueError struct {
	Name   string // as in the template: "id", "query.sku"; "key" for the whole key
	Reason string // completes a sentence that starts with Name: "is empty"
}

// Error names the value and what is wrong with it.
func (e *ValueError) Error() string { return "keyfunc: " + e.Name + " " + e.Reason }

// Func is a Keyer that computes one key. The key is used as it is returned,
// so build it with [Pattern.Key] if any part of it comes from the client.
type Func func(*http.Request) (string, error)

// Keys calls f. An empty key is an error.
func (f Func) Keys(r *http.Request) ([]string, error) {
	key, err := f(r)
	if err != nil {
		return nil, err
	}
	if key == "" {
		return nil, &ValueError{"key", "is empty"}
	}
	return []string{key}, nil
}

// Const gives every request the same key. It panics if key is empty or longer
// than a key may be.
func Const(key string) Keyer {
	if key == "" || len(key) > maxKeyLen {
		panic(fmt.Sprintf("keyfunc: Const needs a key of 1 to %d bytes, got %d", maxKeyLen, len(key)))
	}
	return Func(func(*http.Request) (string, error) { return key, nil })
}

// All gives the keys of every keyer, in order and without repeats, and fails
// if any of them fails. It panics if there is no keyer, or one is nil.
func All(keyers ...Keyer) Keyer {
	if len(keyers) == 0 || slices.Contains(keyers, nil) {
		panic("keyfunc: All needs at least one Keyer, and none may be nil")
	}
	return all(slices.Clone(keyers))
}

type all []Keyer

func (a all) Keys(r *http.Request) ([]string, error) {
	keys := make([]string, 0, len(a))
	seen := make(map[string]bool)
	for _, keyer := range a {
		more, err := keyer.Keys(r)
		if err != nil {
			return nil, err
		}
		for _, key := range more {
			if !seen[key] {
				seen[key] = true
				keys = append(keys, key)
			}
		}
	}
	return keys, nil
}

// String lists the templates among the keyers.
func (a all) String() string {
	var names []string
	for _, keyer := range a {
		if s, ok := keyer.(fmt.Stringer); ok && s.String() != "" {
			names = append(names, s.String())
		}
	}
	return strings.Join(names, ",")
}
