package main

import (
	"errors"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/cgrun/cgrun/internal/inventory"
)

// selection holds the flags with which both "list" and "top" choose runs.
type selection struct {
	filter inventory.Filter
	root   string
	// users are parsed into the filter.
	users []string
}

func (s *selection) declare(f *pflag.FlagSet) {
	f.BoolVar(&s.filter.Foreign, "foreign", false, "add scopes that cgrun did not make")
	f.StringSliceVar(&s.users, "user", nil, "only runs started by, or running as, this `USER`")
	f.StringArrayVar(&s.filter.Labels, "label", nil, "only runs with this label, as `KEY[=VALUE]`")
	f.StringArrayVarP(&s.filter.Units, "unit", "u", nil, "only runs with this unit `NAME`, or with a name that starts as in 'nightly-*'")
	f.StringVar(&s.root, "cgroup-parent", "", "search only under this cgroup `DIR`")
}

func (s *selection) parse() error {
	// A script's unset variable must not select all runs, or none.
	switch {
	case s.users != nil && len(s.users) == 0:
		return errors.New("--user: the value is empty")
	case slices.Contains(s.filter.Units, ""):
		return errors.New("--unit: the value is empty")
	}
	for _, name := range s.users {
		if account, err := user.Lookup(name); err == nil {
			name = account.Uid
		}
		uid, err := strconv.Atoi(name)
		if err != nil || uid < 0 {
			return fmt.Errorf("--user: %q is neither in /etc/passwd nor a user id", name)
		}
		s.filter.UIDs = append(s.filter.UIDs, uid)
	}
	return checkLabels(s.filter.Labels)
}

func (s *selection) runs() ([]inventory.Run, error) { return hostInventory(s.root).Select(s.filter) }

func checkLabels(labels []string) error {
	for _, label := range labels {
		if key, _, _ := strings.Cut(label, "="); key == "" {
			return fmt.Errorf("--label: %q is not KEY or KEY=VALUE", label)
		}
	}
	return nil
}
