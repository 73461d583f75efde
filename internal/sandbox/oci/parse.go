package oci

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cgrun/cgrun/internal/config/textfile"
)

// maxConfig bounds a bundle's config.json.
const maxConfig = 1 << 20

// parse decodes config.json, and checks the fields that every bundle must have.
func (b *Bundle) parse(content []byte) error {
	bad := func(why string) error { return invalid("config.json "+why, "") }
	if len(content) > maxConfig {
		return bad("is over 1 MiB")
	}
	// text is the same document, in UTF-8 whatever the file's encoding.
	var text json.RawMessage
	c := &b.config
	if err := cmp.Or(textfile.DecodeJSON(content, c, textfile.IgnoreUnknown), textfile.DecodeJSON(content, &text, textfile.IgnoreUnknown)); err != nil {
		return bad("is not valid: " + err.Error())
	}
	switch {
	case !strings.HasPrefix(c.Version, "1."):
		return bad(fmt.Sprintf("has ociVersion %q, not 1.x", c.Version))
	case c.Process == nil || c.Root == nil || c.Root.Path == "":
		return bad("needs process and root.path")
	case !filepath.IsAbs(c.Process.Cwd):
		return bad(fmt.Sprintf("has process.cwd %q, which is not absolute", c.Process.Cwd))
	case bytes.Contains(bytes.ReplaceAll(text, []byte(`\\`), nil), []byte(`\u0000`)):
		// NUL separates bwrap's options, so a string that had one could add an option.
		return bad("has a NUL character in a string")
	}
	b.skipUnknown(text, reflect.TypeFor[specs.Spec](), "")
	if c.Linux == nil {
		c.Linux = &specs.Linux{}
	}
	return nil
}

// skipUnknown names each key in text that the type t has no field for. The
// specification tells runtimes to ignore those. prefix is the path to text.
func (b *Bundle) skipUnknown(text json.RawMessage, t reflect.Type, prefix string) {
	switch t.Kind() {
	case reflect.Pointer:
		b.skipUnknown(text, t.Elem(), prefix)
	case reflect.Slice:
		var items []json.RawMessage
		_ = json.Unmarshal(text, &items) // The whole document has been decoded once already.
		for _, item := range items {
			b.skipUnknown(item, t.Elem(), prefix)
		}
	case reflect.Struct, reflect.Map:
		var members map[string]json.RawMessage
		_ = json.Unmarshal(text, &members)
		for _, key := range slices.Sorted(maps.Keys(members)) {
			if inner := memberType(t, key); inner != nil {
				b.skipUnknown(members[key], inner, prefix+key+".")
			} else {
				b.skipIf(true, fmt.Sprintf("unknown field %.80q", prefix+key))
			}
		}
	}
}

// memberType returns the type that a key of the struct or map t is decoded into, or nil.
func memberType(t reflect.Type, key string) reflect.Type {
	if t.Kind() == reflect.Map {
		return t.Elem()
	}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && strings.EqualFold(name, key) {
			return field.Type
		}
	}
	return nil
}
