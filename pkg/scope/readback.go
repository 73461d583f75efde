package scope

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/config/units"
)

// verify reads a setting back from a cgroup that should have it.
func (s setting) verify(holder *Cgroup) error {
	file := s.File
	if file == cpusetCPUs || file == cpusetMems {
		// The kernel takes a set that the parent cannot give, and then lets
		// the cgroup use all of the parent's.
		file += ".effective"
	}
	got, err := holder.read(file)
	if err == nil && !s.enforcedBy(got) {
		err = fmt.Errorf("%s reads %q, not %q", file, got, s.Value)
	}
	return err
}

// enforcedBy reports whether the text that was read back enforces the setting.
func (s setting) enforcedBy(got string) bool {
	switch {
	case got == s.Value:
		return true
	case s.File == cpusetCPUs || s.File == cpusetMems:
		allowed, _ := parseList(s.Value)
		effective, err := parseList(got)
		return err == nil && !slices.ContainsFunc(effective, func(n int) bool {
			_, found := slices.BinarySearch(allowed, n)
			return !found
		})
	case countsBytes(s.File):
		return bytesOf(got)/s.roundingUnit() == bytesOf(s.Value)/s.roundingUnit()
	case perDevice(s.File):
		return entriesEnforced(s.Value, got)
	}
	return false
}

func bytesOf(text string) int64 {
	if text == unlimited {
		return math.MaxInt64
	}
	if n := number(text); n != nil {
		return *n
	}
	return math.MinInt64
}

// roundingUnit is the size that the kernel rounds the file's value down to.
func (s setting) roundingUnit() int64 {
	if rest, ok := strings.CutPrefix(s.File, "hugetlb."); ok {
		pageSize, _, _ := strings.Cut(rest, ".")
		if size, _ := units.ParseSize(pageSize); size > 0 {
			return size
		}
	}
	return int64(os.Getpagesize())
}

// entriesEnforced compares per-device files. The kernel fills in the keys that
// were not given, and omits a device that has no limit.
func entriesEnforced(want, got string) bool {
	held := make(map[string][]string)
	for line := range strings.SplitSeq(got, "\n") {
		device, fields, _ := strings.Cut(line, " ")
		held[device] = strings.Fields(fields)
	}
	for line := range strings.SplitSeq(want, "\n") {
		device, fields, _ := strings.Cut(line, " ")
		for field := range strings.FieldsSeq(fields) {
			if !strings.HasSuffix(field, unlimited) && !slices.Contains(held[device], field) {
				return false
			}
		}
	}
	return true
}
