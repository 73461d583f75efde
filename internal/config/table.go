package config

import (
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/cgrun/cgrun/internal/fault"
)

// Topic is a group of options in the help.
type Topic struct {
	Title   string
	Options []Option
}

// Topics describes every option, in the order of the help.
func Topics() []Topic { return new(draft).topics() }

// Options is Topics as one list.
func Options() []*Option { return newTable(Topics()).all }

// FieldNames says what the command's users call each field of a Spec.
func FieldNames() fault.Names { return newTable(Topics()).fieldNames() }

// Nearest returns the name of the option that is most like name, and whether it
// is close enough to be what was meant.
func Nearest(name string) (best string, isClose bool) { return newTable(Topics()).nearest(name) }

type table struct {
	all    []*Option
	byName map[string]*Option
}

func newTable(topics []Topic) table {
	const roughSize = 100
	t := table{make([]*Option, 0, roughSize), make(map[string]*Option, roughSize)}
	for _, topic := range topics {
		for i := range topic.Options {
			o := &topic.Options[i]
			t.all, t.byName[o.Name] = append(t.all, o), o
		}
	}
	return t
}

// fieldNames calls each field by the first flag that sets it.
func (t table) fieldNames() fault.Names {
	names := make(fault.Names, len(t.all))
	// These fields have no flag of their own, or more than one.
	names[string(fault.Command)] = "the command"
	names[string(fault.ID)] = "the run's id"
	names[string(fault.NamedSidecars)] = "--sidecar"
	names[string(fault.Sampler)] = "the sampler"
	names[string(fault.Manager)] = "--user or --system"
	names[string(fault.Manager)+"=user"] = "--user"
	names[string(fault.Manager)+"=system"] = "--system"
	// Users of systemd-run know this one by its letter.
	names[string(fault.Properties)] = "-p"
	names[string(fault.Rlimits)] = "-p Limit*"
	names[string(fault.IOPriority)] = "-p IOSchedulingClass"
	names[string(fault.OOMScoreAdjust)] = "-p OOMScoreAdjust"
	for _, o := range t.all {
		if field := string(o.Field); field != "" && names[field] == "" {
			names[field] = "--" + o.Name
		}
	}
	return names
}

func (t table) unknownKey(key string) error {
	near, _ := t.nearest(key)
	return fault.Invalid(fault.None, "unknown key %q; the nearest is %q", key, near)
}

func (t table) nearest(name string) (best string, isClose bool) {
	const longest = 40
	name = strings.ToLower(name[:min(len(name), longest)])
	least := longest + 1
	for _, o := range t.all {
		distance := levenshtein.ComputeDistance(name, o.Name)
		if len(name) > 2 && strings.HasPrefix(o.Name, name) || len(o.Name) > 3 && strings.HasPrefix(name, o.Name) {
			distance = min(distance, 2)
		}
		if distance < least && o.Help != "" {
			best, least = o.Name, distance
		}
	}
	return best, least <= 2 && len(name) > 2
}
