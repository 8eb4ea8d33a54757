package keyfunc_test

import (
	"math/big"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/latchkey/latchkey/keyfunc"
)

// pick joins one to most of the parts.
func pick(rnd *rand.Rand, parts []string, most int) string {
	var b strings.Builder
	for range 1 + rnd.IntN(most) {
		b.WriteString(parts[rnd.IntN(len(parts))])
	}
	return b.String()
}

// tryTemplate returns nil for a template that is refused, and fails on any other panic.
func tryTemplate(t *testing.T, text string) (p *keyfunc.Pattern) {
	t.Helper()
	if message := panicOf(func() { p = keyfunc.Template(text) }); p == nil && !strings.HasPrefix(message, "keyfunc: template") {
		t.Fatalf("Template(%q): %s", text, message)
	}
	return p
}

// sameValue is an independent account of what counts as two spellings.
func sameValue(a, b string) bool {
	m, okM := new(big.Int).SetString(a, 10)
	n, okN := new(big.Int).SetString(b, 10)
	u, errU := uuid.Parse(a)
	v, errV := uuid.Parse(b)
	return a == b || okM && okN && m.Cmp(n) == 0 || errU == nil && errV == nil && u == v
}

func TestDifferentValuesNeverShareAKey(t *testing.T) {
	rnd := rand.New(rand.NewPCG(3, 4))
	parts := []string{"-", "_", "x", "%", "2", "D", "%2D", "0", ":", "\x00"}
	accepted := 0
	for range 200 {
		p := tryTemplate(t, "{a}"+pick(rnd, parts, 2)+"{b}"+pick(rnd, parts, 2)+"{c}")
		if p == nil {
			continue
		}
		accepted++
		// Every way to cut one text in three is a likely collision.
		owners := make(map[string][]string)
		r := withValues()
		for range 20 {
			text := pick(rnd, append(strings.FieldsFunc(p.String(), func(c rune) bool { return strings.ContainsRune("{abc}", c) }), parts...), 8)
			for i := 1; i < len(text); i++ {
				for j := i + 1; j < len(text); j++ {
					for _, skip := range []int{0, 1} { // as if a separator stood at each cut
						values := []string{text[:i], text[i+skip : j], text[j+skip:]}
						for k, name := range []string{"a", "b", "c"} {
							r.SetPathValue(name, values[k])
						}
						keys, _ := p.Keys(r)
						for _, key := range keys {
							if other, ok := owners[key]; ok && !slices.EqualFunc(other, values, sameValue) {
								t.Fatalf("%q: %q and %q both give %q", p, other, values, key)
							}
							owners[key] = values
						}
					}
				}
			}
		}
	}
	if accepted < 50 {
		t.Errorf("only %d templates were accepted", accepted)
	}
}

func TestSpellingsOfOneValueShareAKey(t *testing.T) {
	rnd := rand.New(rand.NewPCG(5, 6))
	p := keyfunc.Template("p::{a}")
	for range 2000 {
		n := pick(rnd, strings.Split("0123456789", ""), 34)
		var u uuid.UUID
		for i := range u {
			u[i] = byte(rnd.IntN(256)) & []byte{0xff, 0x77}[len(n)%2] // 0x77 leaves only decimal digits
		}
		for _, group := range [][]string{
			{n, "+" + n, "0" + n, "+00" + n},
			{u.String(), u.URN(), strings.ToUpper(u.String()), "{" + u.String() + "}", strings.ReplaceAll(u.String(), "-", "")},
		} {
			a, b := group[rnd.IntN(len(group))], group[rnd.IntN(len(group))]
			keysA, _ := p.Keys(withValues(a))
			keysB, _ := p.Keys(withValues(b))
			if !slices.ContainsFunc(keysA, func(key string) bool { return slices.Contains(keysB, key) }) {
				t.Fatalf("%q locks %q, but %q locks %q", a, keysA, b, keysB)
			}
		}
	}
}

// checkTemplate holds for any text: it is refused, or its keys keep its literals
// and gain no separator or brace from a value.
func checkTemplate(t *testing.T, text, value string) {
	p := tryTemplate(t, text)
	if p == nil {
		return
	}
	if p.String() != text {
		t.Fatalf("String() = %q, want %q", p, text)
	}
	n := strings.Count(text, "{") - strings.Count(text, "{{")
	key, err := p.Key(slices.Repeat([]string{value}, n)...)
	if err != nil {
		if strings.Contains(err.Error(), "takes") {
			t.Fatal(err)
		}
		return
	}
	tags := strings.Count(text, "{{")
	prefix, _, _ := strings.Cut(text, "{")
	if strings.Count(key, "{") != tags || strings.Count(key, "}") != tags || strings.Count(key, ":") > strings.Count(text, ":") ||
		!strings.HasPrefix(key, prefix) || !strings.HasSuffix(key, text[strings.LastIndex(text, "}")+1:]) {
		t.Fatalf("%q with %q gives %q", text, value, key)
	}
}

func TestAnyTemplateIsRefusedOrKeepsItsShape(t *testing.T) {
	rnd := rand.New(rand.NewPCG(7, 8))
	parts := []string{"{", "}", "{a}", "{{b}}", "{c:int}", "{query.q}", ":", "-", ".", "x", "%", "int"}
	for range 20000 {
		checkTemplate(t, pick(rnd, parts, 6), pick(rnd, append(parts, "7"), 2))
	}
}

func FuzzTemplate(f *testing.F) {
	for text := range badTemplates {
		f.Add(text, "7")
	}
	f.Add("p::{{a:int}}:{query.b}-{header.C:lower}.x", "007")
	f.Fuzz(checkTemplate)
}

func FuzzEscapingIsReversible(f *testing.F) {
	f.Add("x:{y}%25\n\xff")
	p := keyfunc.Template("{a:raw}")
	f.Fuzz(func(t *testing.T, value string) {
		key, err := p.Key(value)
		if err != nil {
			return
		}
		back, err := url.PathUnescape(key)
		if err != nil || back != value || strings.ContainsFunc(key, func(c rune) bool { return c < ' ' || strings.ContainsRune(":{}\x7f", c) }) {
			t.Fatalf("%q gives %q, which reads back as %q, %v", value, key, back, err)
		}
	})
}

func FuzzKeysCollideOnlyForOneValue(f *testing.F) {
	f.Add("-", "x-y", "z", "x", "y-z")
	f.Add("2x", "a", "2xb", "a2x", "b")
	f.Add(":", "007", id, "7", strings.ToUpper(id))
	f.Fuzz(func(t *testing.T, separator, a, b, c, d string) {
		p := tryTemplate(t, "{a}"+separator+"{b}")
		if p == nil || strings.ContainsAny(separator, "{}") {
			return
		}
		first, _ := p.Keys(withValues(a, b))
		second, _ := p.Keys(withValues(c, d))
		for _, key := range first {
			if slices.Contains(second, key) && (!sameValue(a, c) || !sameValue(b, d)) {
				t.Fatalf("%q: (%q, %q) and (%q, %q) both give %q", p, a, b, c, d, key)
			}
		}
	})
}
