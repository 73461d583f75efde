package config

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/text"
	"github.com/cgrun/cgrun/pkg/runner"
	"github.com/cgrun/cgrun/pkg/scope"
)

// flags makes settings, each from NAME=VALUE.
func flags(assignments ...string) []Setting {
	var settings []Setting
	for _, assignment := range assignments {
		key, value, _ := strings.Cut(assignment, "=")
		settings = append(settings, Setting{Key: key, Value: value})
	}
	return settings
}

// withFlags returns a draft in which the flags have been set, and nothing derived.
func withFlags(t *testing.T, assignments ...string) *draft {
	t.Helper()
	d := newDraft(Request{Settings: flags(assignments...)})
	files, unreadable := d.readFiles()
	settings, err := d.layers(files, true)
	if err := cmp.Or(unreadable, err, d.apply(settings)); err != nil {
		t.Fatal(err)
	}
	d.Spec.FieldNames = nil
	return d
}

func writeProfile(t *testing.T, toml string) (file string) {
	t.Helper()
	file = filepath.Join(t.TempDir(), "p.toml")
	if err := os.WriteFile(file, []byte(toml), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestFlagsReachTheSpec(t *testing.T) {
	for line, want := range map[string]runner.Spec{
		"timeout=1e-12 idle-timeout=2 cpu-time=3m outer-timeout=1h":   {Timeout: 1, IdleTimeout: 2 * time.Second, CPUTime: 3 * time.Minute, OuterTimeout: time.Hour},
		"timeout=5 timeout=0 idle-timeout=infinity cpu-time=1e30":     {},
		"grace=0 exit-grace=0s kill-wait=1ms":                         {Grace: runner.NoWait, ExitGrace: runner.NoWait, KillWait: time.Millisecond},
		"timeout=5 property=RuntimeMaxSec=1h property=KillSignal=INT": {Timeout: time.Hour, StopSignal: syscall.SIGINT},
		"property=TimeoutStopSec=9 grace=2 signal=hup":                {Grace: 2 * time.Second, StopSignal: syscall.SIGHUP},
		"send-sighup=yes property=TimeoutStopSec=0":                   {Grace: runner.NoWait, Scope: scope.Options{SendSIGHUP: true}},
		"property=SendSIGHUP=yes wait-all=on":                         {Scope: scope.Options{SendSIGHUP: true}, WaitAll: true},
		"allow-missing=groups,cgroup nice=0":                          {AllowMissing: runner.Layers{Groups: true, Cgroup: true}, Nice: new(0)},
		"label=a=1 label=b= label=a=2=3":                              {Labels: map[string]string{"a": "2=3", "b": ""}},
		"working-directory=/ same-dir=true scratch=1 scratch=0":       {},
	} {
		got := withFlags(t, strings.Fields(line)...).Spec
		got.Scope = want.Scope
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives\n%+v, want\n%+v", line, got, want)
		}
	}
}

func TestBuiltInProfilesAreValid(t *testing.T) {
	profiles, err := profile.Store{}.List()
	if err != nil || len(profiles) < 2 {
		t.Fatal(profiles, err)
	}
	for _, p := range profiles {
		if _, err := Show([]string{p.Name}, profile.Store{}, Caller{}); err != nil || p.Description == "" {
			t.Errorf("%s, described as %q: %v", p.Name, p.Description, err)
		}
	}
}

// What --dry-run and "profile show" print is harmless on a terminal, and is a
// profile with the same effect.
func FuzzPrintedSettingsReadBack(f *testing.F) {
	for _, seed := range []string{"plain", `"quoted" \ # not a comment`, "\x1b[2J\n\x00\x7f", "\u202e\U0001F600\ufffd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if !utf8.ValidString(value) || len(value) > 1000 || value == "" || value == "--" {
			return
		}
		l := withFlags(t, "profile=fixture", "label=k="+value, "setenv=A="+strings.ReplaceAll(value, "\x00", ""), "setenv=B", "description="+value, "timeout=90", "memory=1g", "wait-all=yes")
		printed := l.options.formatProfile(l.applied)
		if flat := strings.ReplaceAll(printed, "\n", " "); text.Line(flat) != flat {
			t.Errorf("not printable: %q", printed)
		}
		if again := withFlags(t, "profile="+writeProfile(t, printed)); !reflect.DeepEqual(again.Spec, l.Spec) || !slices.Equal(again.env, l.env) {
			t.Errorf("%s\nreads back as %+v, want %+v", printed, again.Spec, l.Spec)
		}
	})
}

func TestPropertiesAddUpAsInTheLibrary(t *testing.T) {
	assignments := []string{
		"After=a.service", "After=b.service", "After=", "IPAddressAllow=any", "IPAddressAllow=", "DevicePolicy=closed",
		"DevicePolicy=auto", "IPAccounting=yes", "IPAccounting=no", "Description=x", "TasksMax=9",
	}
	random := rand.New(rand.NewPCG(3, 4))
	var got, want scope.Options
	for range 500 {
		assignment := assignments[random.IntN(len(assignments))]
		_, err := setScopeProperty(&got, assignment)
		_, wantErr := want.SetProperty(assignment)
		if err != nil || wantErr != nil || !slices.Equal(got.Properties, want.Properties) {
			t.Fatalf("after %s: got %q, %v; want %q, %v", assignment, got.Properties, err, want.Properties, wantErr)
		}
	}
}

// Memory is counted in place of time, which would depend on the machine. It shows
// a list that is copied for each value.
func TestTheCostOfRepeatedSettingsIsLinear(t *testing.T) {
	allocated := func(format string, n int) uint64 {
		request := Request{Command: []string{"true"}}
		for i := range n {
			request.Settings = append(request.Settings, flags(fmt.Sprintf(format, i+1))...)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		run, _ := Build(request) // Some of these lists are too long to be accepted.
		run.Entries()
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	for _, format := range []string{
		"setenv=V%d=x", "env-allow=V%d", "label=k%d=v", "property=After=u%d.service", "property=MemoryMax=%dM",
		"allow-host=h%d.test", "publish=%d", "ro=/%d", `sidecar=["%d"]`, "timeout=%d",
	} {
		if few, many := allocated(format, 500), allocated(format, 4000); many > 16*few {
			t.Errorf("%s: 500 values allocate %d bytes, and 4,000 allocate %d", format, few, many)
		}
	}
}
