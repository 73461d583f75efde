package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"unicode/utf8"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/jsonin"
)

// described is a table whose options are only looked at, and never set.
// It has those of a run, and those that only a step has.
var described = sync.OnceValue(func() table {
	t := newTable(Topics())
	for _, o := range StepOptions() {
		if t.byName[o.Name] == nil {
			t.all, t.byName[o.Name] = append(t.all, o), o
		}
	}
	return t
})

// ReadJSON turns a key of a JSON request into a setting for each of its values.
//
// JSON says what a profile would. A key that repeats may have an array, or an object
// whose members stand for NAME=VALUE, and an empty array drops the key's earlier values.
// A null is as if the key were absent.
func ReadJSON(key string, value jsonin.Value) ([]Setting, error) {
	o := described().byName[key]
	switch {
	case o == nil:
		return nil, described().unknownKey(key[:min(len(key), 60)])
	case o.flagOnly:
		return nil, fault.Invalid(o.Field, "%s is a flag only, not a key", key)
	case jsonin.KindOf(value) == jsonin.Null:
		return nil, nil
	}
	values, err := o.valuesInJSON(value)
	if err != nil {
		return nil, fault.Invalid(o.Field, "%s %w", key, err)
	}
	if len(values) == 0 && jsonin.KindOf(value) == jsonin.Array && key != profileKey {
		return []Setting{{Key: key, empties: true}}, nil
	}
	settings := make([]Setting, len(values))
	for i, value := range values {
		if o.resolve != nil {
			value = o.resolve(value, "")
		}
		settings[i] = Setting{Key: key, Value: value}
	}
	return settings, nil
}

func (o *Option) valuesInJSON(value jsonin.Value) ([]string, error) {
	switch kind := jsonin.KindOf(value); {
	case kind == jsonin.Array && !o.Repeat:
		return nil, errors.New("takes one value, not an array")
	case kind == jsonin.Array:
		return spellElements(value, spellListed)
	case kind == jsonin.Object && o.Repeat:
		return spellMembers(value)
	}
	one, err := spell(value)
	return []string{one}, err
}

// spell gives a plain value as it would be after a flag.
func spell(value jsonin.Value) (string, error) {
	if kind := jsonin.KindOf(value); kind == jsonin.Number || kind == jsonin.Boolean {
		return string(value), nil
	}
	return jsonin.Bytes(value)
}

// spellListed is spell for an array's element, which may be an array too, as a sidecar is.
func spellListed(element jsonin.Value) (string, error) {
	if jsonin.KindOf(element) != jsonin.Array {
		return spell(element)
	}
	words, err := spellElements(element, spell)
	if err != nil {
		return "", err
	}
	for _, word := range words {
		if !utf8.ValidString(word) {
			return "", errors.New("must be UTF-8")
		}
	}
	encoded, err := json.Marshal(words)
	return string(encoded), err
}

func spellElements(array jsonin.Value, spell func(jsonin.Value) (string, error)) ([]string, error) {
	elements, err := jsonin.Elements(array)
	values := make([]string, len(elements))
	for i, element := range elements {
		if values[i], err = spell(element); err != nil {
			return nil, fmt.Errorf("has an element that %w", err)
		}
	}
	return values, err
}

func spellMembers(object jsonin.Value) (values []string, err error) {
	members, err := jsonin.Members(object)
	for _, member := range members {
		value, err := spell(member.Value)
		if err != nil {
			return nil, fmt.Errorf("has a member, %.60q, that %w", member.Key, err)
		}
		values = append(values, member.Key+"="+value)
	}
	return values, err
}

// keyNames calls each field by its key, in quotes, where FieldNames has the flag.
var keyNames = sync.OnceValue(func() fault.Names {
	names := described().fieldNames()
	for field, name := range names {
		if key := KeyOf(fault.Field(field)); key != "" && (name == "--"+key || name == "-"+described().byName[key].Short) {
			names[field] = `"` + key + `"`
		}
	}
	return names
})

// KeyOf returns the first key that sets a field, or "" if none does.
func KeyOf(field fault.Field) string {
	for _, o := range described().all {
		if o.Field == field && field != fault.None && field != fault.Command {
			return o.Name
		}
	}
	return ""
}
