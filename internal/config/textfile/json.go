package textfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"
)

// UnknownFields says what DecodeJSON does with a field that the type lacks.
type UnknownFields bool

// The two choices.
const (
	IgnoreUnknown UnknownFields = false
	RefuseUnknown UnknownFields = true
)

const jsonSpace = " \t\r\n"

// DecodeJSON decodes a text that is one JSON value, with or without a byte order
// mark. Unless the text is empty, an error starts with its line, as in
// `line 7: unknown field "limits"`.
func DecodeJSON[T any](text []byte, into *T, unknown UnknownFields) error {
	text, err := toUTF8(text)
	if err != nil {
		return err
	}
	end, err := decode(text, into, unknown)
	if errors.Is(err, io.EOF) {
		return errors.New("it is empty")
	}
	if err != nil {
		offset, problem := explain[T](text, err)
		return fmt.Errorf("line %d: %s", Line(text, max(offset, 0)), problem)
	}
	if rest := bytes.TrimLeft(text[end:], jsonSpace); len(rest) > 0 {
		return fmt.Errorf("line %d: there is more after its end", Line(text, len(text)-len(rest)))
	}
	return nil
}

// decode decodes the first value in text, and returns the offset of its end.
func decode[T any](text []byte, into *T, unknown UnknownFields) (end int64, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if unknown == RefuseUnknown {
		decoder.DisallowUnknownFields()
	}
	err = decoder.Decode(into)
	return decoder.InputOffset(), err
}

// explain finds the place of a decoder's error, and says it without naming Go types.
func explain[T any](text []byte, err error) (offset int, problem string) {
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		return explainSyntax(text, max(int(bad.Offset)-1, 0), err)
	}
	if bad, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return int(bad.Offset) - 1, fmt.Sprintf("json: cannot unmarshal %.50s into %s, which must be %s",
			bad.Value, cmp.Or(bad.Field, "the value"), describeType(bad.Type))
	}
	problem = strings.TrimPrefix(err.Error(), "json: ")
	if quoted, ok := strings.CutPrefix(problem, "unknown field "); ok {
		name, _ := strconv.Unquote(quoted)
		return findUnknown[T](text, name), fmt.Sprintf("unknown field %.80q", name)
	}
	return len(bytes.TrimRight(text, jsonSpace)), problem
}

// explainSyntax names the slips of people who write JSON by hand.
func explainSyntax(text []byte, offset int, err error) (int, string) {
	before := bytes.TrimRight(text[:offset], jsonSpace)
	switch r, _ := utf8.DecodeRune(text[offset:]); {
	case (r == '}' || r == ']') && bytes.HasSuffix(before, []byte(",")):
		return len(before) - 1, fmt.Sprintf("%v; JSON allows no comma before it", err)
	case r == '/' || r == '#':
		return offset, fmt.Sprintf("%v; JSON allows no comments", err)
	case strings.ContainsRune("'\u2018\u2019\u201c\u201d\u00a0", r):
		return offset, fmt.Sprintf("invalid character %q; JSON needs straight double quotes and plain spaces", r)
	}
	return offset, err.Error()
}

func describeType(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		return fmt.Sprintf("a whole number of at most %d bits", t.Bits())
	case zero.CanUint():
		return fmt.Sprintf("a whole number from 0 to %d", ^uint64(0)>>(64-t.Bits()))
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		return "an array"
	}
	return "an object"
}

// findUnknown returns the offset of the key that the decoder called unknown. The
// decoder gives only its name, and the same name may be valid elsewhere. So this
// cuts the text off after a key of that name, and asks whether it still fails.
func findUnknown[T any](text []byte, name string) int {
	var keyEnds []int
	walk(text, func(token json.Token, end int) {
		if token == name && bytes.HasPrefix(bytes.TrimLeft(text[end:], jsonSpace), []byte(":")) {
			keyEnds = append(keyEnds, end)
		}
	})
	i := sort.Search(len(keyEnds), func(i int) bool {
		_, err := decode(closeAfterKey(text[:keyEnds[i]]), new(T), RefuseUnknown)
		return err != nil
	})
	if i == len(keyEnds) {
		return 0
	}
	return keyEnds[i]
}

// closeAfterKey completes a JSON text that ends with a key.
func closeAfterKey(text []byte) []byte {
	var closers []byte
	walk(text, func(token json.Token, _ int) {
		switch token {
		case json.Delim('{'):
			closers = append(closers, '}')
		case json.Delim('['):
			closers = append(closers, ']')
		case json.Delim('}'), json.Delim(']'):
			closers = closers[:len(closers)-1]
		}
	})
	slices.Reverse(closers)
	return slices.Concat(text, []byte(":null"), closers)
}

// walk calls visit with each token and the offset of its end, up to the first error.
func walk(text []byte, visit func(token json.Token, end int)) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		visit(token, int(decoder.InputOffset()))
	}
}
