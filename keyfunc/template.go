package keyfunc

import (
	"fmt"
	"net/http"
	"slices"
)

// maxKeyLen is the longest key that package guard accepts.
const maxKeyLen = 1024

// A Pattern is a parsed [Template]. It is immutable.
type Pattern struct {
	text   string
	prefix string // the text before the first field
	fields []field
}

// A field is one placeholder with the text that follows it.
type field struct {
	name   string // as written, without its type
	get    source
	kind   kind
	suffix string
	stop   byte // a byte of suffix that is escaped in the value, so that it marks the value's end
}

// Template parses a key with placeholders:
//
//	{id}               a route parameter of chi or http.ServeMux, percent-decoded once
//	{query.sku}        a query parameter
//	{header.X-Tenant}  a header
//	{id:int}           a decimal integer of any size: 007 and +7 give 7
//	{id:uuid}          a UUID, in lower case with hyphens
//	{id:lower}         UTF-8 text, in lower case
//	{id:raw}           the value as the client spelled it, and no other key
//	{{id}}             the value as a Redis Cluster hash tag: {42}
//
// Different values never give one key: '%', ':', '{', '}' and control bytes in
// a value are percent-escaped, and so is the '-' in the first value of
// "{a}-{b}".
//
// Template panics if pattern is malformed, has no placeholder, or has two with
// no separator between them.
func Template(pattern string) *Pattern {
	p, err := parse(pattern)
	if err != nil {
		panic(fmt.Sprintf("keyfunc: template %q: %v", pattern, err))
	}
	return p
}

// String returns the template as it was written.
func (p *Pattern) String() string { return p.text }

// Keys returns the request's key. Where an untyped value is another spelling
// of an integer or a UUID, it returns the canonical key and then the key as
// typed: a handler may take 007 for 7, while another service locks 007.
//
// The error is a [*ValueError], or matches [ErrNoParam].
func (p *Pattern) Keys(r *http.Request) ([]string, error) {
	values := make([]spellings, 0, 4)
	for i := range p.fields {
		f := &p.fields[i]
		value, err := f.get(r)
		if err != nil {
			return nil, err
		}
		s, err := f.spell(value)
		if err != nil {
			return nil, err
		}
		values = append(values, s)
	}

	var keys []string
	for form := range forms {
		if form > 0 && !slices.ContainsFunc(values, func(s spellings) bool { return s[form] != s[form-1] }) {
			continue
		}
		key, err := p.render(values, form)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// Key returns the first key that [Pattern.Keys] gives a request with these
// values, one for each placeholder from left to right. Use it to take a
// route's lock from other code.
func (p *Pattern) Key(values ...string) (string, error) {
	if len(values) != len(p.fields) {
		return "", fmt.Errorf("keyfunc: template %q takes %d values, got %d", p.text, len(p.fields), len(values))
	}
	spelled := make([]spellings, 0, 4)
	for i, value := range values {
		s, err := p.fields[i].spell(value)
		if err != nil {
			return "", err
		}
		spelled = append(spelled, s)
	}
	return p.render(spelled, canonical)
}

func (p *Pattern) render(values []spellings, form int) (string, error) {
	key := append(make([]byte, 0, 128), p.prefix...)
	for i := range p.fields {
		f := &p.fields[i]
		key = appendEscaped(key, values[i][form], f.stop)
		key = append(key, f.suffix...)
	}
	if len(key) > maxKeyLen {
		return "", &ValueError{"key", fmt.Sprintf("is longer than %d bytes", maxKeyLen)}
	}
	return string(key), nil
}
