package config

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/runner"
)

// declaredFields reads the constants of type fault.Field from their source.
func declaredFields(t *testing.T) (fields []fault.Field) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), "../fault/field.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok && spec.Type != nil {
			if path, _ := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value); path != "" {
				fields = append(fields, fault.Field(path))
			}
		}
	}
	if !slices.Contains(fields, fault.Timeout) {
		t.Fatalf("found only %v", fields)
	}
	return fields
}

// valueAt follows a field's path into a spec. It takes a nil pointer for a pointer
// to a zero value, and returns a whole map for one of its keys.
func valueAt(spec runner.Spec, field fault.Field) (value reflect.Value, ok bool) {
	path, _, hasKey := strings.Cut(string(field), "[")
	value = reflect.ValueOf(spec)
	for name := range strings.SplitSeq(path, ".") {
		if value.Kind() == reflect.Pointer && value.IsNil() {
			value = reflect.New(value.Type().Elem())
		}
		if value = reflect.Indirect(value); value.Kind() != reflect.Struct {
			return value, false
		}
		if value = value.FieldByName(name); !value.IsValid() {
			return value, false
		}
	}
	return value, !hasKey || value.Kind() == reflect.Map
}

func TestEveryFieldIsInTheSpecAndHasAFlag(t *testing.T) {
	withoutFlag := map[fault.Field]string{
		fault.ID:             "cgrun always makes up the id",
		fault.Sampler:        "it holds a Go function",
		fault.NamedSidecars:  "the option for Sidecars sets it too",
		fault.Rlimits:        "a property sets it",
		fault.IOPriority:     "a property sets it",
		fault.OOMScoreAdjust: "a property sets it",
	}
	names := FieldNames()
	for _, field := range declaredFields(t) {
		if field == fault.KeepLeftovers || field == fault.DenyHosts {
			continue // It is a field of Step or of Update alone.
		}
		if _, ok := valueAt(runner.Spec{}, field); !ok {
			t.Errorf("there is no %s", field)
		}
		hasFlag := slices.ContainsFunc(Options(), func(o *Option) bool { return o.Field == field })
		if reason := withoutFlag[field]; hasFlag == (reason != "") {
			t.Errorf("%s needs either an option or a reason to have none", field)
		}
		if renamed := names.Rename(field.String()); renamed != names[string(field)] {
			t.Errorf("the command would call %s %q", field, renamed)
		}
	}
}

func TestEveryOptionSetsTheFieldThatItDeclares(t *testing.T) {
	samples := newSamples(t)
	// These options restore a default, so another must come first.
	after := map[string]string{"same-dir": "working-directory=/"}
	for _, o := range Options() {
		base := samples.request()
		if first := after[o.Name]; first != "" {
			base.Settings = flags(first)
		}
		before, err := Build(base)
		if err != nil {
			t.Fatal(err)
		}
		field := o.Field
		switch {
		case field == fault.None, field == fault.Log: // The log is opened only at the launch.
			continue
		case strings.HasPrefix(string(field), string(fault.Resources)):
			field = fault.Resources // Limits.Set keeps every ceiling in Resources.Unified.
		}
		changes := slices.ContainsFunc(samples.valuesFor(o), func(value string) bool {
			request := base
			request.Settings = append(slices.Clone(base.Settings), Setting{Key: o.Name, Value: value})
			if o.Field == fault.Files {
				before.Spec.Files = map[int]*os.File{} // A sandbox gets none by default.
			}
			run, err := Build(request)
			was, _ := valueAt(before.Spec, field)
			is, _ := valueAt(run.Spec, field)
			return err == nil && !reflect.DeepEqual(was.Interface(), is.Interface())
		})
		if !changes {
			t.Errorf("no value of --%s changes %s", o.Name, field)
		}
	}
}
