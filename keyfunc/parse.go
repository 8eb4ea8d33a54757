package keyfunc

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

func parse(text string) (*Pattern, error) {
	p := &Pattern{text: text}
	literal := &p.prefix // where the text before the next placeholder belongs
	size := 0            // of the shortest key, roughly
	for rest := text; rest != ""; {
		before, after, found := strings.Cut(rest, "{")
		if strings.Contains(before, "}") {
			return nil, errors.New("a } closes nothing")
		}
		*literal += before
		size += len(before)
		if !found {
			break
		}

		// A hash tag is a placeholder between two literal braces.
		closing := "}"
		if inner, tag := strings.CutPrefix(after, "{"); tag {
			after, closing = inner, "}}"
			*literal += "{"
		}
		var spec string
		if spec, rest, found = strings.Cut(after, closing); !found {
			return nil, fmt.Errorf("a placeholder lacks its %s", closing)
		}
		f, err := parseField(spec)
		if err != nil {
			return nil, err
		}
		f.suffix = closing[1:]
		p.fields = append(p.fields, f)
		literal = &p.fields[len(p.fields)-1].suffix
		size++
	}
	if len(p.fields) == 0 {
		return nil, errors.New("no placeholder; use Const for a fixed key")
	}
	if size > maxKeyLen {
		return nil, fmt.Errorf("every key would be longer than %d bytes", maxKeyLen)
	}

	// The last value needs no mark: it ends where its suffix must begin.
	for i := range len(p.fields) - 1 {
		f := &p.fields[i]
		var ok bool
		if f.stop, ok = stopByte(f.suffix); !ok {
			return nil, fmt.Errorf("{%s} and {%s} need a separator such as ':' between them", f.name, p.fields[i+1].name)
		}
	}
	return p, nil
}

// parseField parses what stands between a placeholder's braces.
func parseField(spec string) (field, error) {
	name, typ, typed := strings.Cut(spec, ":")
	if name == "" || strings.ContainsAny(name, "{}") || strings.ContainsFunc(name, unicode.IsSpace) {
		return field{}, fmt.Errorf("%q is not a placeholder's name", name)
	}
	f := field{name: name, kind: kinds[typ]}
	if typed && f.kind == untyped {
		return field{}, fmt.Errorf("unknown type %q; want int, uuid, lower or raw", typ)
	}
	switch from, key, dotted := strings.Cut(name, "."); {
	case !dotted:
		f.get = routeParam(name)
	case from == "query" && key != "":
		f.get = queryParam(name, key)
	case from == "header" && key != "":
		f.get = header(name, key)
	default:
		return field{}, fmt.Errorf("unknown source in {%s}; want {name}, {query.name} or {header.Name}", name)
	}
	return f, nil
}
