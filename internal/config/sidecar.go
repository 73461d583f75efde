package config

import (
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/cgrun/cgrun/pkg/runner"
)

func (d *draft) addSidecar(value string) error {
	// The decoder would turn a null into "", and a bad byte into U+FFFD.
	var words []*string
	if json.Unmarshal([]byte(value), &words) != nil || len(words) == 0 || slices.Contains(words, nil) || !utf8.ValidString(value) {
		return fmt.Errorf(`%#q is not a JSON array of one or more strings, such as ["redis-server", "--port", "7000"]`, value)
	}
	var sidecar runner.Command
	for _, word := range words {
		sidecar.Args = append(sidecar.Args, *word)
	}
	d.Spec.Sidecars = append(d.Spec.Sidecars, sidecar)
	return nil
}
