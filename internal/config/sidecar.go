package config

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/pkg/runner"
)

func (d *draft) addSidecar(value string) error {
	const notArray = `%#.200q is not a JSON array of one or more strings, such as ["redis-server", "--port", "7000"]`
	var words []*string
	if err := textfile.DecodeJSON([]byte(value), &words, textfile.RefuseUnknown); err != nil {
		return fmt.Errorf(notArray+" (%w)", value, err)
	}
	// Decoding into strings would have turned a null into "". A byte that is not
	// UTF-8 has become U+FFFD.
	if len(words) == 0 || slices.Contains(words, nil) || !utf8.ValidString(value) {
		return fmt.Errorf(notArray, value)
	}
	var sidecar runner.Command
	for _, word := range words {
		sidecar.Args = append(sidecar.Args, *word)
	}
	d.Spec.Sidecars = append(d.Spec.Sidecars, sidecar)
	return nil
}
