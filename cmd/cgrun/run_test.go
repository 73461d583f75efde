package main

import (
	"io"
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
		all := pflag.NewFlagSet("run", pflag.ContinueOnError)
		all.SetOutput(io.Discard)
		all.SetInterspersed(false)
		for _, o := range want.options {
			want.declare(all, o)
		}
		ok, err := got.parse(args), all.Parse(args)
		same := func(a, b setting) bool { return a.option.name == b.option.name && a.value == b.value }
		if ok != (err == nil) || ok && (!slices.EqualFunc(got.given, want.given, same) || !slices.Equal(got.spec.Args, all.Args())) {
			t.Errorf("got %v, %v, %q; want %v, %v, %q", ok, got.given, got.spec.Args, err, want.given, all.Args())
		}
	})
}
