package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/envfile"
	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/inherit"
	"github.com/cgrun/cgrun/pkg/report"
)

// serviceSettings hold what is left to work out of the properties that systemd has only for
// a service, since they describe a process and not a cgroup.
type serviceSettings struct {
	// directory is the value of WorkingDirectory.
	directory string
	// ioClass is 0 until one is chosen, and ioLevel is nil.
	ioClass int
	ioLevel *int
}

// setServiceProperty applies a property that describes the command's process. It reports
// false for any other. An empty value resets the property.
func (d *draft) setServiceProperty(name, value string) (known bool, err error) {
	s := &d.Spec
	switch name {
	case "User":
		d.user = value
	case "Group":
		d.group = value
	case "WorkingDirectory":
		d.service.directory, s.Dir = value, value
	case "Environment":
		var entries []string
		entries, err = envfile.SplitSystemd(value)
		d.moreEnv.unit = extendOrReset(d.moreEnv.unit, value, entries...)
	case "EnvironmentFile":
		d.moreEnv.unitFiles = extendOrReset(d.moreEnv.unitFiles, value, value)
	case "Nice":
		s.Nice, err = parseOptionalInt(value, -20, 19)
	case "OOMScoreAdjust":
		s.OOMScoreAdjust, err = parseOptionalInt(value, -1000, 1000)
	case "IOSchedulingClass", "IOSchedulingPriority":
		err = d.service.setIOScheduling(name, value)
		s.IOPriority = d.service.ioPriority()
	default:
		resource, isLimit := strings.CutPrefix(name, "Limit")
		if !isLimit {
			return false, nil
		}
		err = d.setRlimit(resource, value)
	}
	if err != nil {
		err = fmt.Errorf("%.80s: %w", name, err)
	}
	return true, err
}

func extendOrReset(list []string, value string, more ...string) []string {
	if value == "" {
		return nil
	}
	return append(list, more...)
}

// parseOptionalInt returns nil for an empty value.
func parseOptionalInt(value string, least, most int64) (n *int, err error) {
	if value != "" {
		var parsed int64
		parsed, err = parseInt(value, least, most)
		n = new(int(parsed))
	}
	return n, err
}

func (s *serviceSettings) setIOScheduling(name, value string) (err error) {
	// The kernel numbers the classes in this order, and systemd takes the numbers too.
	classes := []string{"none", "realtime", "best-effort", "idle"}
	switch n, notNumber := strconv.Atoi(value); {
	case value == "":
		s.ioClass, s.ioLevel = 0, nil
	case name == "IOSchedulingPriority":
		s.ioLevel, err = parseOptionalInt(value, 0, 7)
	case notNumber == nil && n >= 0 && n < len(classes):
		s.ioClass = n
	case slices.Contains(classes, value):
		s.ioClass = slices.Index(classes, value)
	default:
		err = OneOf(value, classes[1:]...)
	}
	return err
}

// ioPriority fills in systemd's defaults, which are best-effort and level 4.
func (s *serviceSettings) ioPriority() *int {
	if s.ioClass == 0 && s.ioLevel == nil {
		return nil
	}
	return new(inherit.IOPriority(cmp.Or(s.ioClass, inherit.BestEffort), *cmp.Or(s.ioLevel, new(4))))
}

// setRlimit reads "LIMIT" or "SOFT:HARD".
func (d *draft) setRlimit(name, value string) (err error) {
	resource := slices.Index(inherit.RlimitNames(), name)
	if resource < 0 {
		return OneOf(name, inherit.RlimitNames()...)
	}
	if value == "" {
		delete(d.Spec.Rlimits, resource)
		return nil
	}
	soft, hard, both := strings.Cut(value, ":")
	if !both {
		hard = soft
	}
	var limit unix.Rlimit
	if limit.Cur, err = parseRlimit(resource, soft); err != nil {
		return err
	}
	if limit.Max, err = parseRlimit(resource, hard); err != nil {
		return err
	}
	if limit.Cur > limit.Max {
		return fmt.Errorf("the soft limit %s is above the hard limit %s", soft, hard)
	}
	if d.Spec.Rlimits == nil {
		d.Spec.Rlimits = map[int]unix.Rlimit{}
	}
	d.Spec.Rlimits[resource] = limit
	return nil
}

// parseRlimit returns a limit in the kernel's unit for the resource.
func parseRlimit(resource int, value string) (uint64, error) {
	if value == "infinity" {
		return unix.RLIM_INFINITY, nil
	}
	n, notNumber := strconv.ParseUint(value, 10, 64)
	switch resource {
	case unix.RLIMIT_CPU:
		d, err := units.ParseDuration(value)
		return uint64((d + time.Second - 1) / time.Second), err
	case unix.RLIMIT_RTTIME:
		if notNumber == nil {
			return n, nil
		}
		d, err := units.ParseDuration(value)
		return uint64(d.Microseconds()), err
	case unix.RLIMIT_FSIZE, unix.RLIMIT_DATA, unix.RLIMIT_STACK, unix.RLIMIT_CORE, unix.RLIMIT_RSS, unix.RLIMIT_AS, unix.RLIMIT_MEMLOCK, unix.RLIMIT_MSGQUEUE:
		size, err := units.ParseSize(value)
		return uint64(size), err
	case unix.RLIMIT_NICE:
		// With a sign it is a nice level, which the kernel counts down from 20.
		if strings.IndexAny(value, "+-") == 0 {
			level, err := parseInt(value, -20, 19)
			return uint64(20 - level), err
		}
		raw, err := parseInt(value, 0, 40)
		return uint64(raw), err
	}
	if notNumber != nil {
		return 0, fmt.Errorf("%q is neither a whole number nor infinity", value)
	}
	return n, nil
}

// resolveDirectory works out a WorkingDirectory property, unless a later setting replaced it.
// There "~" is the home of the command's user, and a "-" before the path allows it to be missing.
func (d *draft) resolveDirectory() error {
	if d.Spec.Dir == "" || d.Spec.Dir != d.service.directory {
		return nil
	}
	dir, optional := strings.CutPrefix(d.Spec.Dir, "-")
	if dir == "~" {
		uid := os.Getuid()
		if d.Spec.User != nil {
			uid = d.Spec.User.UID
		}
		account, err := user.LookupId(strconv.Itoa(uid))
		if err != nil {
			return fault.Tag(report.CodeInvalid, fault.Dir, fmt.Errorf("WorkingDirectory=~: %w", err))
		}
		dir = account.HomeDir
	}
	if _, err := os.Stat(dir); optional && errors.Is(err, fs.ErrNotExist) {
		dir = ""
	}
	d.Spec.Dir = dir
	return nil
}
