// Package jsonout writes the JSON that cgrun prints or saves for its users.
//
// The JSON is indented, and is harmless on a terminal: every character that is
// not printable is escaped. [WriteReport] writes a report's captured output piece
// by piece, so that it needs little memory and can keep a deadline.
package jsonout

import (
	"bytes"
	"encoding/json"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

const indent = "  "

// Write writes v and a newline. It holds all of the JSON in memory, so use
// WriteReport for a report that may have captured output.
func Write[T any](w io.Writer, v T) error {
	encoded, err := marshal(v, "")
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

// marshal encodes v. Each line but the first starts with prefix.
func marshal[T any](v T, prefix string) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(prefix, indent)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	return escapeUnprintable(encoded.Bytes()), nil
}

// escapeUnprintable escapes what the encoder leaves as it is: DEL, the C1 controls and the
// direction overrides. They can occur only in strings, where an escape means the same.
func escapeUnprintable(encoded []byte) (safe []byte) {
	for rest := encoded; ; {
		i := bytes.IndexFunc(rest, func(r rune) bool { return r >= 0x7f && !strconv.IsGraphic(r) })
		if i < 0 {
			return append(safe, rest...)
		}
		r, size := utf8.DecodeRune(rest[i:])
		safe, rest = appendEscape(append(safe, rest[:i]...), r), rest[i+size:]
	}
}

// appendString appends s as the inside of a JSON string, spelled as marshal would
// spell it. It also returns the length that a reader will decode, which is more
// than len(s) if s has bytes that are not UTF-8: each of them becomes U+FFFD.
func appendString(out []byte, s string) (extended []byte, decoded int) {
	// shortEscapes has the letter that follows the backslash, for \b to \r.
	const shortEscapes = "btn fr"
	decoded = len(s)
	plainFrom := 0
	for i := 0; i < len(s); {
		r, size := rune(s[i]), 1
		if ' ' <= r && r < 0x7f && r != '"' && r != '\\' {
			i++
			continue
		}
		if r >= utf8.RuneSelf {
			if r, size = utf8.DecodeRuneInString(s[i:]); size == 1 {
				decoded += utf8.RuneLen(utf8.RuneError) - 1
			} else if strconv.IsGraphic(r) {
				i += size
				continue
			}
		}
		if plainFrom < i {
			out = append(out, s[plainFrom:i]...)
		}
		switch r {
		case '"', '\\':
			out = append(out, '\\', byte(r))
		case '\b', '\t', '\n', '\f', '\r':
			out = append(out, '\\', shortEscapes[r-'\b'])
		default:
			out = appendEscape(out, r)
		}
		i += size
		plainFrom = i
	}
	return append(out, s[plainFrom:]...), decoded
}

// appendEscape appends r as \uXXXX, or as two of those if it needs them.
func appendEscape(out []byte, r rune) []byte {
	const hex = "0123456789abcdef"
	if r > 0xffff {
		high, low := utf16.EncodeRune(r)
		return appendEscape(appendEscape(out, high), low)
	}
	return append(out, '\\', 'u', hex[r>>12&15], hex[r>>8&15], hex[r>>4&15], hex[r&15])
}
