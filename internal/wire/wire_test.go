package wire_test

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/wire"
)

func TestValuesSurvive(t *testing.T) {
	type message struct {
		Zero   *int `json:",omitempty"`
		None   *int `json:",omitempty"`
		Empty  []string
		Nil    []string
		Many   []string
		Labels map[string]string
		At     time.Time
		Never  time.Time
	}
	want := message{
		Zero: new(0), Empty: []string{}, Many: slices.Repeat([]string{"\xff\x00"}, 1<<19),
		Labels: map[string]string{"\xc3": "\x80"}, At: time.Unix(1<<31, 123456789).UTC(),
	}
	data, err := wire.Encode(want)
	must.Do(t, err)
	got, err := wire.Decode[message](append(data, 0, 0))
	must.Do(t, err)
	if !reflect.DeepEqual(got, want) {
		got.Many = got.Many[:1]
		t.Errorf("got %+v", got)
	}
}
