package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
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
		got, want := newLaunch(), newLaunch()
		all := allFlags(want)
		ok, err := got.parse(args), all.Parse(args)
		if ok != (err == nil) || ok && (!slices.EqualFunc(got.given, want.given, sameSetting) || !slices.Equal(got.spec.Args, all.Args())) {
			t.Errorf("got %v, %v, %q; want %v, %v, %q", ok, got.given, got.spec.Args, err, want.given, all.Args())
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
		got, want := newLaunch(), newLaunch()
		err := got.readPastBadFlags(allFlags(got), append([]string{"--bogus=secret"}, args...))
		if err == nil || !strings.HasPrefix(err.Error(), "unknown flag --bogus;") {
			t.Errorf("got %v", err)
		}
		if want.parse(args) && (!slices.EqualFunc(got.given, want.given, sameSetting) || !slices.Equal(got.spec.Args, want.spec.Args)) {
			t.Errorf("got %v, %q; want %v, %q", got.given, got.spec.Args, want.given, want.spec.Args)
		}
	})
}

func allFlags(l *launch) *pflag.FlagSet {
	all := pflag.NewFlagSet("run", pflag.ContinueOnError)
	all.Usage = func() {}
	all.SetInterspersed(false)
	for _, o := range l.options {
		l.declare(all, o)
	}
	return all
}

func sameSetting(a, b setting) bool { return a.option.name == b.option.name && a.value == b.value }
