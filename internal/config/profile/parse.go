package profile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

const (
	maxKeys       = 4096
	baseKey       = "profile"
	sidecarKey    = "sidecar"
	terminalTable = "terminal"
)

// parse fills p from text. It walks the syntax tree because only that has the
// keys' order and lines.
func (p *Profile) parse(text []byte) error {
	first, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n"))
	if comment, ok := bytes.CutPrefix(first, []byte("#")); ok {
		p.Description = string(bytes.TrimSpace(comment))
	}
	w := walker{profile: p, text: text}
	var parser unstable.Parser
	parser.Reset(text)
	var table []string
	for parser.NextExpression() {
		node := parser.Expression()
		path, source, err := w.key(node)
		switch {
		case err != nil:
		case node.Kind == unstable.KeyValue:
			err = w.add(slices.Concat(table, path), source, node.Value())
		case node.Kind == unstable.Table:
			table, err = path, w.addTable(path, source)
		default:
			err = fmt.Errorf("%s: no setting takes a [[%s]] table", source, strings.Join(path, "."))
		}
		if err != nil {
			return err
		}
	}
	return p.checkSyntax(text)
}

// checkSyntax finds what the tree does not show, such as a key given twice,
// and the place at which the parser stopped.
func (p *Profile) checkSyntax(text []byte) error {
	err := toml.Unmarshal(text, &struct{}{})
	if err == nil {
		return nil
	}
	problem := strings.TrimPrefix(err.Error(), "toml: ")
	place, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return fmt.Errorf("%s: %s", p.origin(), problem)
	}
	line, _ := place.Position()
	if hint := quotingHint(text, line); hint != "" && !strings.Contains(problem, "already") {
		problem = hint
	}
	return fmt.Errorf("%s: %s", p.source(line), problem)
}

// quotingHint explains the commonest slips: `timeout = 30s`, and text pasted
// from a web page.
func quotingHint(text []byte, line int) string {
	lines := bytes.SplitN(text, []byte("\n"), line+1)
	if line > len(lines) {
		return ""
	}
	statement, _, _ := strings.Cut(string(lines[line-1]), "#")
	if strings.ContainsAny(statement, "\u00a0\u2018\u2019\u201c\u201d") {
		return "TOML needs straight quotes and plain spaces, not curly or no-break ones"
	}
	key, value, ok := strings.Cut(statement, "=")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if !ok || value == "" || len(statement) > 200 || strings.ContainsAny(statement, `"'[{`) {
		return ""
	}
	mended := fmt.Sprintf("%s = %q", key, value)
	if toml.Unmarshal([]byte(mended), &struct{}{}) != nil {
		return ""
	}
	return "TOML needs quotes around text: " + mended
}

// walker adds the keys of a file's syntax tree to a Profile.
type walker struct {
	profile *Profile
	text    []byte
	keys    int
	// newlines is how many there are in the text before counted.
	newlines, counted int
}

// lineAt returns the line of an offset. Keys come in order, so it counts on from
// the last one.
func (w *walker) lineAt(offset int) int {
	if offset > w.counted {
		w.newlines += bytes.Count(w.text[w.counted:offset], []byte("\n"))
		w.counted = offset
	}
	return w.newlines + 1
}

// key returns the parts of a node's dotted key, and where it is.
func (w *walker) key(node *unstable.Node) (path []string, source string, err error) {
	for parts := node.Key(); parts.Next(); {
		if path == nil {
			source = w.profile.source(w.lineAt(int(parts.Node().Raw.Offset)))
		}
		path = append(path, string(parts.Node().Data))
		if w.keys++; w.keys > maxKeys {
			return nil, "", fmt.Errorf("%s: more than %d keys", source, maxKeys)
		}
	}
	return path, source, nil
}

func (w *walker) add(path []string, source string, value *unstable.Node) error {
	if value.Kind == unstable.InlineTable {
		if err := w.addTable(path, source); err != nil {
			return err
		}
		for entries := value.Children(); entries.Next(); {
			inner, source, err := w.key(entries.Node())
			if err == nil {
				err = w.add(slices.Concat(path, inner), source, entries.Node().Value())
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	s, entry := newSetting(path, source)
	s.List = value.Kind == unstable.Array || len(entry) > 0
	var err error
	if s.Values, err = values(value, true); err != nil {
		return fmt.Errorf("%s: %s: %w", source, s.Key, err)
	}
	if s.Key == sidecarKey && len(entry) > 0 && value.Kind == unstable.Array {
		// In a sidecar's table, an array is one command.
		s.Values = []string{asJSON(s.Values)}
	}
	if len(entry) > 0 {
		// In a table, `NAME = []` gives NAME an empty value. It does not empty the table.
		if len(s.Values) == 0 {
			s.Values = []string{""}
		}
		for i, v := range s.Values {
			s.Values[i] = strings.Join(entry, ".") + "=" + v
		}
	}
	return w.keep(s, len(entry) > 0)
}

// addTable records that a table was opened, so that an unknown name is refused
// even if the table has no entries.
func (w *walker) addTable(path []string, source string) error {
	if len(path) == 1 && path[0] == terminalTable {
		return nil
	}
	s, _ := newSetting(path, source)
	s.List, s.Table = true, true
	return w.keep(s, true)
}

// newSetting splits a dotted key such as setenv.CI into the setting's key and the
// name of the entry within it.
func newSetting(path []string, source string) (s Setting, entry []string) {
	if len(path) > 1 && path[0] == terminalTable {
		path, s.Terminal = path[1:], true
	}
	s.Key, s.Source = path[0], source
	return s, path[1:]
}

func (w *walker) keep(s Setting, inTable bool) error {
	switch source := s.Source; {
	case s.Key != baseKey:
		w.profile.Settings = append(w.profile.Settings, s)
	case s.Terminal:
		return fmt.Errorf("%s: %s cannot be in [%s]", source, baseKey, terminalTable)
	case inTable:
		return fmt.Errorf("%s: %s takes names, not a table: each profile is a file of its own", source, baseKey)
	default:
		w.profile.bases = append(w.profile.bases, s)
	}
	return nil
}

// values spells a value, or each element of an array, as a flag would have it.
func values(node *unstable.Node, outer bool) ([]string, error) {
	if node.Kind != unstable.Array {
		return []string{scalar(node)}, nil
	}
	var all []string
	for elements := node.Children(); elements.Next(); {
		switch element := elements.Node(); {
		case element.Kind == unstable.Array && outer:
			words, err := values(element, false)
			if err != nil {
				return nil, err
			}
			all = append(all, asJSON(words))
		case element.Kind == unstable.Array, element.Kind == unstable.InlineTable:
			return nil, errors.New("an array holds plain values, or arrays of them")
		default:
			all = append(all, scalar(element))
		}
	}
	return all, nil
}

func asJSON(words []string) string {
	argv, _ := json.Marshal(append([]string{}, words...)) // Any strings can be encoded.
	return string(argv)
}

func scalar(node *unstable.Node) string {
	text := string(node.Data)
	if node.Kind == unstable.Float {
		return strings.ReplaceAll(text, "_", "")
	}
	if n, err := strconv.ParseInt(text, 0, 64); err == nil && node.Kind == unstable.Integer {
		return strconv.FormatInt(n, 10)
	}
	return text
}
