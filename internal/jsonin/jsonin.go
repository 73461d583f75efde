// Package jsonin reads the JSON that programs send to cgrun, piece by piece.
//
// It refuses what encoding/json would silently change: a key that is given twice, a
// byte that is not UTF-8, and half of a surrogate pair.
package jsonin

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// The most members of one object, and elements of one array.
const (
	MaxMembers  = 4096
	MaxElements = 1 << 17
)

// Value is one well-formed JSON value, with no space around it. It is nil if absent.
type Value = json.RawMessage

// Member is a key of an object, and its value.
type Member struct {
	Key   string
	Value Value
}

// Kind is a JSON type, as a message would name it.
type Kind string

// The kinds. An absent value is Null.
const (
	Null    Kind = "null"
	Boolean Kind = "true or false"
	Number  Kind = "a number"
	String  Kind = "a string"
	Array   Kind = "an array"
	Object  Kind = "an object"
)

// KindOf tells a value's type from its first byte.
func KindOf(v Value) Kind {
	if len(v) == 0 {
		return Null
	}
	switch v[0] {
	case 'n':
		return Null
	case 't', 'f':
		return Boolean
	case '"':
		return String
	case '[':
		return Array
	case '{':
		return Object
	}
	return Number
}

// Expect refuses a value of another kind.
func Expect(v Value, kind Kind) error {
	if got := KindOf(v); got != kind {
		return fmt.Errorf("must be %s, not %s", kind, got)
	}
	return nil
}

// Members returns an object's members in order. The object need not be well formed.
// With an error, it returns the members that came before the fault.
func Members(object []byte) (members []Member, err error) {
	decoder, err := open(object, Object)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for decoder.More() {
		start := decoder.InputOffset()
		token, err := decoder.Token()
		if err != nil {
			return members, err
		}
		key, _ := token.(string)
		switch err := checkUnicode(object[start:decoder.InputOffset()]); {
		case err != nil:
			return members, fmt.Errorf("has a key that %w", err)
		case seen[key]:
			return members, fmt.Errorf("has the key %.60q twice", key)
		case len(members) == MaxMembers:
			return members, fmt.Errorf("has more than %d keys", MaxMembers)
		}
		var value Value
		if err := decoder.Decode(&value); err != nil {
			return members, err
		}
		seen[key], members = true, append(members, Member{key, value})
	}
	if _, err := decoder.Token(); err != nil {
		return members, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return members, errors.New("has more text after its end")
	}
	return members, nil
}

// Elements returns an array's elements.
func Elements(array Value) (elements []Value, err error) {
	decoder, err := open(array, Array)
	if err != nil {
		return nil, err
	}
	for decoder.More() {
		if len(elements) == MaxElements {
			return nil, fmt.Errorf("has more than %d elements", MaxElements)
		}
		var element Value
		if err := decoder.Decode(&element); err != nil {
			return nil, err
		}
		elements = append(elements, element)
	}
	return elements, nil
}

// open returns a decoder that has read the opening bracket.
func open(text []byte, kind Kind) (*json.Decoder, error) {
	if err := Expect(text, kind); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	_, err := decoder.Token()
	return decoder, err
}

// Text decodes a string.
func Text(v Value) (text string, err error) {
	if err := Expect(v, String); err != nil {
		return "", err
	}
	if err := checkUnicode(v); err != nil {
		return "", fmt.Errorf(`%w; send such bytes as {"base64": "..."}`, err)
	}
	err = json.Unmarshal(v, &text)
	return text, err
}

// Bytes decodes a string, or an object such as {"base64": "/w=="}, which can hold any bytes.
func Bytes(v Value) (string, error) {
	if KindOf(v) != Object {
		return Text(v)
	}
	members, err := Members(v)
	if err != nil || len(members) != 1 || members[0].Key != "base64" {
		return "", errors.New(`must be a string or {"base64": "..."}`)
	}
	encoded, err := Text(members[0].Value)
	if err != nil {
		return "", fmt.Errorf("base64 %w", err)
	}
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return "", fmt.Errorf("has %w", err)
	}
	return string(decoded), nil
}

// checkUnicode refuses well-formed JSON that would be decoded with U+FFFD in place of something.
func checkUnicode(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("is not UTF-8")
	}
	for {
		i := bytes.IndexByte(text, '\\')
		if i < 0 {
			return nil
		}
		first, rest := escapedRune(text[i:])
		if utf16.IsSurrogate(first) {
			var second rune
			if second, rest = escapedRune(rest); utf16.DecodeRune(first, second) == utf8.RuneError {
				return fmt.Errorf(`has \u%04x, which is half of a surrogate pair`, first)
			}
		}
		text = rest
	}
}

// escapedRune reads the \uXXXX that text begins with. For any other escape, it gives 0.
func escapedRune(text []byte) (r rune, rest []byte) {
	const size = len(`\uXXXX`)
	if len(text) < size || !bytes.HasPrefix(text, []byte(`\u`)) {
		return 0, text[min(2, len(text)):]
	}
	n, _ := strconv.ParseUint(string(text[2:size]), 16, 16)
	return rune(n), text[size:]
}
