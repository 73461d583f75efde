package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// printJSON writes v so that it is harmless on a terminal. The encoder leaves
// DEL, the C1 controls and direction overrides as they are. They can only be in
// strings, where an escape means the same.
func printJSON[T any](w io.Writer, v T) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(v); err != nil {
		return err
	}
	out := bufio.NewWriter(w) // It keeps the first error for Flush.
	for rest := encoded.Bytes(); ; {
		i := bytes.IndexFunc(rest, func(r rune) bool { return r >= 0x7f && !strconv.IsGraphic(r) })
		if i < 0 {
			_, _ = out.Write(rest)
			return out.Flush()
		}
		_, _ = out.Write(rest[:i])
		r, size := utf8.DecodeRune(rest[i:])
		for _, unit := range utf16.AppendRune(nil, r) {
			_, _ = fmt.Fprintf(out, `\u%04x`, unit)
		}
		rest = rest[i+size:]
	}
}
