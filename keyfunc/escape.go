package keyfunc

import "strings"

const hexDigits = "0123456789ABCDEF"

// reserved reports whether c never stands in a key as part of a value.
func reserved(c byte) bool {
	return c == ':' || c == '{' || c == '}' || c < ' ' || c == 0x7f
}

// appendEscaped appends value with '%', stop and reserved bytes percent-escaped.
func appendEscaped(key []byte, value string, stop byte) []byte {
	for _, c := range []byte(value) {
		if c == '%' || c == stop || reserved(c) {
			key = append(key, '%', hexDigits[c>>4], hexDigits[c&0xf])
		} else {
			key = append(key, c)
		}
	}
	return key
}

// stopByte picks a byte of separator to keep out of the value before it. The
// first place where that byte then occurs fixes where the value ends, so a key
// can be read in only one way. A reserved byte is best, as it costs no further
// escaping. The bytes that escapes are made of cannot serve.
func stopByte(separator string) (stop byte, ok bool) {
	for _, c := range []byte(separator) {
		if reserved(c) {
			return c, true
		}
		if !ok && c != '%' && strings.IndexByte(hexDigits, c) < 0 {
			stop, ok = c, true
		}
	}
	return stop, ok
}
