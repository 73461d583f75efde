package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// warnOfValues warns of each doubtful value that no later setting replaces.
func (d *draft) warnOfValues() {
	seen := map[string]bool{}
	for _, s := range slices.Backward(d.applied) {
		o := d.options.byName[s.Key]
		if o.warning == nil || seen[s.Key] {
			continue
		}
		seen[s.Key] = true
		if warning := o.warning(s.Value); warning != "" {
			d.Warnings = slices.Insert(d.Warnings, 0, d.placeOf(s)+": "+warning)
		}
	}
}

// warnOfWithheldFiles warns of each descriptor that the commands are told about
// and that their sandbox keeps from them, as happens with a shell's <(...).
//
// Such a descriptor is not let in unasked. The arguments may have been written by
// the very program that the sandbox is meant to confine.
func (d *draft) warnOfWithheldFiles() {
	words := slices.Concat(d.Spec.Args, d.env)
	for _, sidecar := range d.Spec.Sidecars {
		words = append(words, sidecar.Args...)
	}
	for _, sidecar := range d.Spec.NamedSidecars {
		words = append(words, sidecar.Args...)
	}
	withheld := map[int]string{}
	for _, word := range words {
		for _, dir := range []string{"/dev/fd/", "/proc/self/fd/"} {
			for _, rest, found := strings.Cut(word, dir); found; _, rest, found = strings.Cut(rest, dir) {
				number := rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))]
				if fd, err := strconv.Atoi(number); err == nil && d.request.Caller.Files[fd] != nil && d.Spec.Files[fd] == nil {
					withheld[fd] = dir + number
				}
			}
		}
	}
	for _, fd := range slices.Sorted(maps.Keys(withheld)) {
		d.Warnings = append(d.Warnings, fmt.Sprintf("%s is not open in the sandbox; add --keep-fd %d to let it in", withheld[fd], fd))
	}
}
