package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/types"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// JSON is described by lines such as ".cleanup.killed[].pid integer". A field that is never left out
// of its object has a second line, which ends in "required".
//
// Samples show what a verb really prints, but lack the fields that need a rare event or another
// kernel. Go types have every field, but do not show that a verb prints them. So both are checked.

// fieldsInFile describes the JSON document in a file.
func fieldsInFile(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var document any
	if err := json.Unmarshal(data, &document); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return sortedSet(fieldsInValue("", document)), nil
}

func fieldsInValue(path string, value any) (lines []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			lines = append(lines, fieldsInValue(path+"."+key, member)...)
		}
		return append(lines, path+" object")
	case []any:
		for _, element := range value {
			lines = append(lines, fieldsInValue(path+"[]", element)...)
		}
		return append(lines, path+" array")
	case string:
		return []string{path + " string"}
	case float64:
		return []string{path + " number"}
	case bool:
		return []string{path + " boolean"}
	}
	return nil
}

// fieldsInType describes what encoding/json makes of a type. The types around it are in outer, which
// ends the description of a type that contains itself.
func fieldsInType(path string, t types.Type, outer []types.Type) []string {
	if slices.Contains(outer, t) {
		return nil
	}
	outer = append(outer, t)
	if types.Unalias(t).String() == "time.Time" {
		return []string{path + " time"}
	}
	if types.NewMethodSet(t).Lookup(nil, "MarshalText") != nil {
		if _, isPointer := t.(*types.Pointer); !isPointer {
			return []string{path + " string"}
		}
	}
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		return fieldsInType(path, t.Elem(), outer)
	case *types.Slice:
		return append(fieldsInType(path+"[]", t.Elem(), outer), path+" array")
	case *types.Map:
		return append(fieldsInType(path+".*", t.Elem(), outer), path+" object")
	case *types.Struct:
		return append(fieldsInStruct(path, t, outer), path+" object")
	case *types.Basic:
		for info, name := range map[types.BasicInfo]string{
			types.IsBoolean: "boolean", types.IsInteger: "integer", types.IsFloat: "number", types.IsString: "string",
		} {
			if t.Info()&info != 0 {
				return []string{path + " " + name}
			}
		}
	}
	return nil
}

func fieldsInStruct(path string, t *types.Struct, outer []types.Type) (lines []string) {
	for i := range t.NumFields() {
		field := t.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(t.Tag(i)).Get("json"), ",")
		fieldPath := path + "." + cmp.Or(name, field.Name())
		switch {
		case field.Embedded() && name == "":
			// The fields of an embedded struct are members of this object.
			lines = append(lines, missing(fieldsInType(path, field.Type(), outer), []string{path + " object"})...)
			continue
		case !field.Exported() || name == "-":
			continue
		case strings.Contains(options, "string"):
			lines = append(lines, fieldPath+" string")
		default:
			lines = append(lines, fieldsInType(fieldPath, field.Type(), outer)...)
		}
		if !strings.Contains(options, "omit") {
			lines = append(lines, fieldPath+" required")
		}
	}
	return lines
}

// A jsonType is a struct of the product, with the description of its JSON form.
type jsonType struct {
	name   string
	fields []string
}

// jsonTypes returns every struct that has a JSON tag on one of its fields.
func jsonTypes(source []*packages.Package) (all []jsonType) {
	for _, p := range source {
		for _, name := range p.Types.Scope().Names() {
			object, ok := p.Types.Scope().Lookup(name).(*types.TypeName)
			if !ok {
				continue
			}
			if t, ok := object.Type().Underlying().(*types.Struct); ok && strings.Contains(t.String(), "json:") {
				all = append(all, jsonType{object.Type().String(), sortedSet(fieldsInStruct("", t, nil))})
			}
		}
	}
	return all
}

// closestType returns the smallest of the types that lack the fewest of the wanted lines. A type is
// found by its fields and not by its name, because internal types may be renamed and moved.
func closestType(all []jsonType, wanted []string) jsonType {
	return slices.MinFunc(all, func(a, b jsonType) int {
		return cmp.Or(len(missing(wanted, a.fields))-len(missing(wanted, b.fields)), len(a.fields)-len(b.fields))
	})
}

// missing returns the wanted lines that are not among those found.
func missing(wanted, found []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(line string) bool { return slices.Contains(found, line) })
}

// recordFields writes fields.txt beside the samples of each kind of document in dir. It describes the
// Go type that those samples fit best.
func recordFields(source []*packages.Package, dir string) error {
	kinds, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	all := jsonTypes(source)
	for _, kind := range kinds {
		if kind.Name() == "detach" {
			continue // This document is printed from a map, and its sample shows all of it.
		}
		samples, err := filepath.Glob(filepath.Join(dir, kind.Name(), "*.json"))
		if err != nil {
			return err
		}
		var seen []string
		for _, sample := range samples {
			lines, err := fieldsInFile(sample)
			if err != nil {
				return err
			}
			for _, line := range lines {
				// Where a verb prints an array, the type is that of an element.
				line = strings.TrimPrefix(line, "[]")
				// A sample cannot tell an integer from another number, or a time from another string.
				seen = append(seen, line, strings.NewReplacer(" number", " integer", " string", " time").Replace(line))
			}
		}
		if err := writeLines(filepath.Join(dir, kind.Name(), "fields.txt"), closestType(all, sortedSet(seen)).fields); err != nil {
			return err
		}
	}
	return nil
}
