package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/cgrun/cgrun/internal/config"
)

// parse declares only the flags that it may need, and must read a line just as
// it would with all of them.
func FuzzParseNeedsNoOtherFlag(f *testing.F) {
	for _, seed := range []string{
		"-- true", "-qvE A=1 --timeout=5 --memory-high 1G make -j", "-pX=1 -ufoo --wait-all --wait x", "--description -q -- --json",
		"--tty", "--timeoutx 1", "-h", "--scratch=no - -q", "-tP --on-calendar=x -Hhost",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		got, want := new(launch), new(launch)
		all := allFlags(want)
		ok, err := got.parse(args), all.Parse(args)
		if ok != (err == nil) || ok && (!slices.Equal(got.given, want.given) || !slices.Equal(got.command, all.Args())) {
			t.Errorf("got %v, %v, %q; want %v, %v, %q", ok, got.given, got.command, err, want.given, all.Args())
		}
	})
}

// A bad flag at the front changes nothing in how the rest is read.
func FuzzReadPastBadFlags(f *testing.F) {
	for _, seed := range []string{"--report r.json -- true", "-qE A=1 --json make --report x", "--description -- -- a", "--tty", "-Z x --"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := append([]string{"-q"}, strings.Split(line, " ")...)
		got, want := new(launch), new(launch)
		err := got.readPastBadFlags(allFlags(got), append([]string{"--bogus=secret"}, args...))
		if err == nil || !strings.HasPrefix(err.Error(), "unknown flag --bogus;") {
			t.Errorf("got %v", err)
		}
		if want.parse(args) && (!slices.Equal(got.given, want.given) || !slices.Equal(got.command, want.command)) {
			t.Errorf("got %v, %q; want %v, %q", got.given, got.command, want.given, want.command)
		}
	})
}

func allFlags(l *launch) *pflag.FlagSet {
	all := pflag.NewFlagSet("run", pflag.ContinueOnError)
	all.Usage = func() {}
	all.SetInterspersed(false)
	for _, o := range config.Options() {
		declare(all, o, &l.given)
	}
	return all
}
