package runner

import (
	"bytes"
	"reflect"
	"testing"
)

// A field that forController forgets would be accepted and then ignored.
func TestEveryFieldOfASpecReachesTheController(t *testing.T) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Spec]()) {
		if field.Anonymous {
			continue
		}
		plain, changed := Spec{ID: "id"}, Spec{ID: "id"}
		setNonZero(t, reflect.ValueOf(&changed).Elem().FieldByIndex(field.Index))
		if reflect.DeepEqual(plain.forController(), changed.forController()) {
			t.Errorf("Spec.%s has no effect", field.Name)
		}
	}
}

func setNonZero(t *testing.T, v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(1)
	case reflect.String:
		v.SetString("other")
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case reflect.Func:
		v.Set(reflect.MakeFunc(v.Type(), func([]reflect.Value) []reflect.Value { return nil }))
	case reflect.Interface:
		v.Set(reflect.ValueOf(new(bytes.Buffer)))
	case reflect.Struct:
		setNonZero(t, v.Field(0))
	default:
		t.Fatalf("this test cannot set a %s", v.Kind())
	}
}
