package serve

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/must"
)

var rewrite = flag.Bool("update", false, "rewrite the files that are made from the table of options")

// keySet is the settings that one kind of request takes.
type keySet struct {
	name, class, methods string
	options              []*config.Option
}

func keySets() []keySet {
	// A profile may have these, but they do nothing for a program, or only respell another key.
	pointless := []string{"json", "quiet", "verbose", "dry-run", "keep-fd"}
	topics := config.Topics()
	for _, o := range topics[len(topics)-1].Options {
		pointless = append(pointless, o.Name)
	}
	useful := func(options []*config.Option, except ...string) []*config.Option {
		return slices.DeleteFunc(options, func(o *config.Option) bool {
			return o.Help == "" || slices.Contains(pointless, o.Name) || slices.Contains(except, o.Name)
		})
	}
	return []keySet{
		{"run", "RunSettings", "open", useful(config.Options(), "detach")},
		{"step", "StepSettings", "exec and start", useful(config.StepOptions())},
		{"update", "UpdateSettings", "update", useful(config.UpdateOptions())},
	}
}

func kindOf(o *config.Option) string {
	switch {
	case o.Repeat:
		return "Values"
	case o.Arg == "":
		return "Switch"
	}
	return "Value"
}

func settingsSchema() string {
	var out strings.Builder
	out.WriteString(`{
  "$schema": "https://json-schema.org/draft/2020-12/schema",
  "title": "cgrun settings",
  "description": "A profile's keys, as \"cgrun serve\" takes them. \"go test ./internal/serve -update\" writes this file.",
  "$defs": {
`)
	for _, set := range keySets() {
		var keys []string
		for _, o := range set.options {
			keys = append(keys, fmt.Sprintf(`        %q: {"$ref": "#/$defs/%s"}`, o.Name, strings.ToLower(kindOf(o))))
		}
		fmt.Fprintf(&out, "    %q: {\n      \"type\": \"object\",\n      \"properties\": {\n%s\n      }\n    },\n", set.name, strings.Join(keys, ",\n"))
	}
	out.WriteString(`    "switch": {"type": ["boolean", "null"]},
    "value": {
      "description": "What would follow the flag. A null is as if the key were absent.",
      "anyOf": [{"$ref": "#/$defs/bytes"}, {"type": ["number", "boolean", "null"]}]
    },
    "values": {
      "description": "A key that repeats. An object's members stand for NAME=VALUE.",
      "anyOf": [
        {"$ref": "#/$defs/value"},
        {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/value"}, {"type": "array", "items": {"type": "string"}}]}},
        {"type": "object", "additionalProperties": {"$ref": "#/$defs/value"}}
      ]
    },
    "bytes": {
      "description": "Text, or any bytes.",
      "anyOf": [
        {"type": "string"},
        {"type": "object", "required": ["base64"], "properties": {"base64": {"type": "string", "contentEncoding": "base64"}}, "additionalProperties": false}
      ]
    }
  }
}
`)
	return out.String()
}

func pythonSettings() string {
	var out strings.Builder
	out.WriteString(`"""The keyword arguments. "go test ./internal/serve -update" writes this file."""

from typing import TypedDict

from ._values import Switch, Value, Values
`)
	for _, set := range keySets() {
		fmt.Fprintf(&out, "\n\nclass %s(TypedDict, total=False):\n    \"\"\"The settings of %s. Each means what the flag of that name does.\"\"\"\n\n", set.class, set.methods)
		for _, o := range set.options {
			fmt.Fprintf(&out, "    %s: %s\n", strings.ReplaceAll(o.Name, "-", "_"), kindOf(o))
		}
	}
	return out.String()
}

func TestSchemaAndPythonTypesHaveEveryOption(t *testing.T) {
	for path, want := range map[string]string{
		"../../configs/settings.schema.json":      settingsSchema(),
		"../../clients/python/cgrun/_settings.py": pythonSettings(),
	} {
		if *rewrite {
			must.Do(t, os.WriteFile(path, []byte(want), 0o644))
		}
		if got, err := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf(`%s does not match the table of options; run "go test ./internal/serve -update"`, path)
		}
	}
}
