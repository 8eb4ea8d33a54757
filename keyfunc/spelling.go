package keyfunc

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

// A kind is the type of a placeholder.
type kind int

const (
	untyped kind = iota
	kindInt
	kindUUID
	kindLower
	kindRaw
)

var kinds = map[string]kind{"int": kindInt, "uuid": kindUUID, "lower": kindLower, "raw": kindRaw}

// The forms in which a value is locked, in the order of their keys.
const (
	canonical = iota
	numeric   // differs from canonical only for 32 decimal digits, which are a UUID and an integer
	asTyped
	forms
)

type spellings [forms]string

// spell checks value against the field's type.
func (f *field) spell(value string) (spellings, error) {
	if value == "" {
		return spellings{}, &ValueError{f.name, "is missing or empty"}
	}
	var only, want string
	switch f.kind {
	case untyped:
		n, id := canonicalInt(value), canonicalUUID(value)
		return spellings{cmp.Or(id, n, value), cmp.Or(n, id, value), value}, nil
	case kindRaw:
		only = value
	case kindInt:
		only, want = canonicalInt(value), "an integer"
	case kindUUID:
		if want = "a UUID"; uuid.Validate(value) == nil {
			only = canonicalUUID(value)
		}
	case kindLower:
		// ToLower would turn all invalid bytes into one character.
		if want = "UTF-8 text"; utf8.ValidString(value) {
			only = strings.ToLower(value)
		}
	}
	if only == "" {
		return spellings{}, &ValueError{f.name, "is not " + want}
	}
	return spellings{only, only, only}, nil
}

// canonicalInt returns "" unless s is a decimal integer. It works on the text,
// since identifiers outgrow int64.
func canonicalInt(s string) string {
	digits, negative := strings.CutPrefix(s, "-")
	if !negative {
		digits = strings.TrimPrefix(s, "+")
	}
	if digits == "" || strings.ContainsFunc(digits, func(c rune) bool { return c < '0' || c > '9' }) {
		return ""
	}
	switch digits = strings.TrimLeft(digits, "0"); {
	case digits == "":
		return "0"
	case negative:
		return "-" + digits
	}
	return digits
}

// canonicalUUID returns "" unless a handler's uuid.Parse would accept s.
func canonicalUUID(s string) string {
	id, err := uuid.Parse(s)
	if err != nil {
		return ""
	}
	return id.String()
}
