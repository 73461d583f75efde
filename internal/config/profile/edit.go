package profile

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/pelletier/go-toml/v2/unstable"
)

// AddWord returns the text of a file with a word added to the list that a key has
// outside any table. It only inserts, so the rest of the text stays as its author
// wrote it. A key that is new gets a line of its own, which ends with the comment.
// The name is for errors.
func AddWord(name string, text []byte, key, word, comment string) ([]byte, error) {
	if err := (&Profile{Name: name, File: name}).parse(text); err != nil {
		return nil, err
	}
	edited := addWord(text, key, strconv.Quote(word), comment)
	if (&Profile{Name: name, File: name}).parse(edited) != nil {
		return nil, fmt.Errorf("%s: %s is not a list that %q can be added to", name, key, word)
	}
	return edited, nil
}

func addWord(text []byte, key, quoted, comment string) []byte {
	// A new key must come before the first table, and not part that from its comment.
	lineAt, commentsAt, commentsEnd := len(text), 0, 0
	parser := unstable.Parser{KeepComments: true}
	for parser.Reset(text); parser.NextExpression(); {
		node := parser.Expression()
		if node.Kind == unstable.Comment {
			start := lineStart(text, int(node.Raw.Offset))
			if start != commentsEnd {
				commentsAt = start
			}
			commentsEnd = start + bytes.IndexByte(text[start:], '\n') + 1
			continue
		}
		parts := node.Key()
		parts.Next()
		first := parts.Node()
		if node.Kind != unstable.KeyValue {
			if lineAt = lineStart(text, int(first.Raw.Offset)); lineAt == commentsEnd {
				lineAt = commentsAt
			}
			break
		}
		if string(first.Data) == key && parts.IsLast() {
			return addToValue(text, int(first.Raw.Offset+first.Raw.Length), node.Value(), quoted)
		}
	}
	newline := "\n"
	if bytes.Contains(text, []byte("\r\n")) {
		newline = "\r\n"
	}
	line := key + " = [" + quoted + "] # " + comment + newline
	if lineAt > 0 && text[lineAt-1] != '\n' {
		line = newline + line
	}
	return insert(text, lineAt, line)
}

// addToValue puts a word first in the value whose key ends at keyEnd. A single
// string becomes a list.
func addToValue(text []byte, keyEnd int, value *unstable.Node, quoted string) []byte {
	start := len(text) - len(bytes.TrimLeft(text[keyEnd:], " \t="))
	if value.Kind != unstable.Array {
		return insert(insert(text, start+int(value.Raw.Length), "]"), start, "["+quoted+", ")
	}
	for elements := value.Children(); elements.Next(); {
		if elements.Node().Kind == unstable.Comment {
			continue
		}
		if quoted += ","; !bytes.ContainsAny(text[start+1:start+2], " \r\n") {
			quoted += " "
		}
		break
	}
	return insert(text, start+1, quoted)
}

func lineStart(text []byte, offset int) int { return bytes.LastIndexByte(text[:offset], '\n') + 1 }

func insert(text []byte, offset int, s string) []byte {
	return slices.Concat(text[:offset], []byte(s), text[offset:])
}
