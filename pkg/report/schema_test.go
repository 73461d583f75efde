package report_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cgrun/cgrun/configs"
	"github.com/cgrun/cgrun/pkg/report"
)

type schemaNode struct {
	Ref        string `json:"$ref"`
	Items      *schemaNode
	Properties map[string]*schemaNode
	Defs       map[string]*schemaNode `json:"$defs"`
}

func TestSchemaHasExactlyTheReportsFields(t *testing.T) {
	var root schemaNode
	if err := json.Unmarshal(configs.ReportSchema, &root); err != nil {
		t.Fatal(err)
	}
	var compare func(reflect.Type, *schemaNode)
	compare = func(typ reflect.Type, node *schemaNode) {
		switch {
		case node.Ref == "#":
			if typ != reflect.TypeFor[report.Report]() {
				t.Errorf("the schema takes %s for a whole report", typ)
			}
		case node.Ref != "":
			compare(typ, root.Defs[strings.TrimPrefix(node.Ref, "#/$defs/")])
		case typ.Kind() == reflect.Pointer:
			compare(typ.Elem(), node)
		case typ.Kind() == reflect.Slice:
			compare(typ.Elem(), node.Items)
		case typ.Kind() == reflect.Struct && typ != reflect.TypeFor[time.Time]():
			undescribed := maps.Clone(node.Properties)
			for _, field := range reflect.VisibleFields(typ) {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if property := node.Properties[name]; property != nil {
					compare(field.Type, property)
				} else if field.IsExported() && !field.Anonymous {
					t.Errorf("the schema lacks %s.%s", typ, field.Name)
				}
				delete(undescribed, name)
			}
			if len(undescribed) > 0 {
				t.Errorf("%s lacks %v", typ, slices.Sorted(maps.Keys(undescribed)))
			}
		}
	}
	compare(reflect.TypeFor[report.Report](), &root)
}
