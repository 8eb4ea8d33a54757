package keyfunc_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/latchkey/latchkey/keyfunc"
)

const id = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"

// withValues returns a request whose route parameters a, b and c have the values.
func withValues(values ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Pattern = "/{a...}/{b...}/{c...}"
	for i, value := range values {
		r.SetPathValue(string(rune('a'+i)), value)
	}
	return r
}

func panicOf(fn func()) (message string) {
	defer func() {
		if p := recover(); p != nil {
			message = fmt.Sprint(p)
		}
	}()
	fn()
	return ""
}

func TestKeysAreCanonicalAndEscaped(t *testing.T) {
	type list = []string
	for _, tt := range []struct {
		template     string
		values, want list
	}{
		{"p::{a}", list{"7"}, list{"p::7"}},
		{"p::{a}", list{"007"}, list{"p::7", "p::007"}},
		{"p::{a}", list{"+7"}, list{"p::7", "p::+7"}},
		{"p::{a}", list{"-0"}, list{"p::0", "p::-0"}},
		{"p::{a}", list{id}, list{"p::" + id}},
		{"p::{a}", list{"{" + id + "}"}, list{"p::" + id, "p::%7B" + id + "%7D"}},
		{"p::{a}", list{"Blue Café/2"}, list{"p::Blue Café/2"}},
		{"p::{a}", list{"x:{y}%\n\x7f"}, list{"p::x%3A%7By%7D%25%0A%7F"}},
		{"{a}", list{"00000000000000000000000000000007"},
			list{"00000000-0000-0000-0000-000000000007", "7", "00000000000000000000000000000007"}},
		{"{a:raw}", list{"007"}, list{"007"}},
		{"{a:raw}", list{"x:y"}, list{"x%3Ay"}},
		{"{a:int}", list{"-007"}, list{"-7"}},
		{"{a:int}", list{"+018446744073709551616"}, list{"18446744073709551616"}},
		{"{a:uuid}", list{strings.ToUpper(id)}, list{id}},
		{"{a:uuid}", list{"urn:uuid:" + id}, list{id}},
		{"{a:uuid}", list{strings.ReplaceAll(id, "-", "")}, list{id}},
		{"{a:lower}", list{"ÉCOLE:1"}, list{"école%3A1"}},
		{"p::{{a:int}}:stock", list{"042"}, list{"p::{42}:stock"}},
		{"{{a}}{b}", list{"x}", "y"}, list{"{x%7D}y"}},
		{"{a:int}:{b}:{c}", list{"01", "02", "03"}, list{"1:2:3", "1:02:03"}},
		{"{a}-{b}", list{"x-y", "z"}, list{"x%2Dy-z"}},
		{"{a}-{b}", list{"x", "y-z"}, list{"x-y-z"}},
		{"{a}-v:{b}", list{"x-y", "z"}, list{"x-y-v:z"}},
	} {
		p := keyfunc.Template(tt.template)
		if got, err := p.Keys(withValues(tt.values...)); err != nil || !slices.Equal(got, tt.want) {
			t.Errorf("%s: Keys%q = %q, %v; want %q", p, tt.values, got, err, tt.want)
		}
		if got, err := p.Key(tt.values...); err != nil || got != tt.want[0] {
			t.Errorf("%s: Key%q = %q, %v; want %q", p, tt.values, got, err, tt.want[0])
		}
	}
}

func TestBadValuesGiveNoKey(t *testing.T) {
	for template, values := range map[string][]string{
		"{a}":       {"", strings.Repeat("x", 1025), strings.Repeat(":", 342)},
		"{a:raw}":   {""},
		"{a:int}":   {"", "+", "-", "+-7", "-+7", "7.0", "0x7", "1_000", " 7", "٧"},
		"{a:uuid}":  {"", "7", id[1:], "(" + id + ")", "g" + id[1:]},
		"{a:lower}": {"", "\xff"},
	} {
		p := keyfunc.Template(template)
		for _, value := range values {
			_, keyErr := p.Key(value)
			_, keysErr := p.Keys(withValues(value))
			for _, err := range []error{keyErr, keysErr} {
				if _, ok := errors.AsType[*keyfunc.ValueError](err); !ok {
					t.Errorf("%s with %q: got %v, want a ValueError", p, value, err)
				}
			}
		}
	}
	if _, err := keyfunc.Template("{a}").Key(strings.Repeat("x", 1024)); err != nil {
		t.Errorf("the longest key: %v", err)
	}
	if _, err := keyfunc.Template("{a}:{b}").Key("1"); err == nil {
		t.Error("Key took too few values")
	}
}

var badTemplates = map[string]string{
	"":                                "no placeholder",
	"product":                         "no placeholder",
	"{id":                             "lacks its }",
	"{{id}":                           "lacks its }}",
	"{id}}":                           "closes nothing",
	"{}":                              "name",
	"{{{id}}}":                        "name",
	"{ id }":                          "name",
	"{id:}":                           "unknown type",
	"{id:[0-9]+}":                     "unknown type",
	"{query.}":                        "unknown source",
	"{cookie.session}":                "unknown source",
	"{a}{b}":                          "separator",
	"{a}%2{b}":                        "separator",
	strings.Repeat("x", 1024) + "{a}": "longer than",
}

func TestBadTemplatesPanicWithTheCause(t *testing.T) {
	for template, want := range badTemplates {
		if got := panicOf(func() { keyfunc.Template(template) }); !strings.Contains(got, want) {
			t.Errorf("Template(%q) panicked with %q, want %q", template, got, want)
		}
	}
}

func TestKeyersThatCouldLockNothingPanic(t *testing.T) {
	for name, fn := range map[string]func(){
		"empty Const": func() { keyfunc.Const("") },
		"empty All":   func() { keyfunc.All() },
		"nil in All":  func() { keyfunc.All(keyfunc.Const("k"), nil) },
	} {
		if panicOf(fn) == "" {
			t.Errorf("%s did not panic", name)
		}
	}
}

func TestAllKeepsOrderAndDropsRepeats(t *testing.T) {
	all := keyfunc.All(keyfunc.Template("n:{b}"), keyfunc.Const("audit"), keyfunc.Template("n:{a}"))
	got, err := all.Keys(withValues("07", "7"))
	if want := []string{"n:7", "audit", "n:07"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if got, err := all.Keys(withValues("", "7")); err == nil {
		t.Errorf("got %q though one Keyer failed", got)
	}
	if got := fmt.Sprint(all); got != "n:{b},n:{a}" {
		t.Errorf("name = %q, want only the templates", got)
	}
}

func TestFuncNeverGivesAnEmptyKey(t *testing.T) {
	for _, cause := range []error{nil, errors.New("no session")} {
		keys, err := keyfunc.Func(func(*http.Request) (string, error) { return "", cause }).Keys(withValues())
		if err == nil || cause != nil && !errors.Is(err, cause) {
			t.Errorf("got %q, %v for the error %v", keys, err, cause)
		}
	}
}
