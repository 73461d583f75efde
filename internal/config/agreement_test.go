package config

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner"
)

func TestMain(m *testing.M) {
	runner.Init()
	os.Exit(m.Run())
}

// samples has good and bad values for every option, and the files that they name.
type samples struct {
	dir    string
	caller Caller
}

func newSamples(t *testing.T) samples {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	err := os.WriteFile("limits.json", []byte(`{"pids": {"limit": 9}}`), 0o600)
	file, openErr := os.Open("limits.json")
	if err := errors.Join(err, openErr, os.WriteFile("variables", []byte("A=b\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return samples{dir, Caller{Environ: []string{"PATH=/usr/bin:/bin", "SHELL=/bin/sh", "KEPT=1"}, Files: map[int]*os.File{7: file}}}
}

func (s samples) request(settings ...Setting) Request {
	return Request{DefaultCommand: []string{"true"}, Settings: settings, Caller: s.caller}
}

func (s samples) valuesFor(o *Option) []string {
	if o.Arg == "" {
		return []string{"true", "false", "perhaps"}
	}
	return slices.Concat(o.Words, []string{"", "a b=@*c"}, map[string][]string{
		"DURATION":          {"1", "5M", "1h", "-1"},
		"SIZE":              {"64M", "0", "9E"},
		"N":                 {"7", "1e-9", "8"},
		"LIST":              {"0", "3-1"},
		"SIGNAL":            {"INT", "99"},
		"FILE":              {filepath.Join(s.dir, "limits.json"), filepath.Join(s.dir, "variables")},
		"inherit|null|FILE": {"null", filepath.Join(s.dir, "limits.json")},
		"DIR":               {s.dir},
		"PATH":              {s.dir},
		"[NAME=]~/DIR":      {"~/.tool", "/usr"},
		"USER":              {"root", "54321"},
		"GROUP":             {"54321"},
		"NAME":              {"name", "name.service", strings.Repeat("n", 300)},
		"TEXT":              {"text"},
		"NAME[=VALUE]":      {"A=1", "=1"},
		"NAME|PREFIX*":      {"KEP*", "A*B"},
		"KEY=VALUE":         {"k=v", "k=" + strings.Repeat("v", 2000)},
		"[NAME=]COMMAND":    {`["true"]`, `[]`, "sleep 600", "db=sleep 600", "db.ready-port=1", "DB=x"},
		"NAME=VALUE":        {"After=a.service", "MemoryMax=1G", "RuntimeMaxSec=2h", "User=root", "LimitNOFILE=9:8", "Nice=3", "KillMode=none", "Slice=a@b"},
		"HOST[:PORT]":       {"api.test", "api.test:99999", "@npm", "@nothing"},
		"PORT[:HOST:PORT]":  {"15432", "15432:db.test:5432", "15432:db.test"},
		"NAME=HOST[,...]":   {"PATH=api.test,other.test:443", "UNSET=api.test", "PATH=*.test"},
		"HEADER":            {"X-Key", "Host"},
		"PORT[:INNER]":      {"18080", "0"},
	}[o.Arg])
}

// isCircumstantial reports whether another host or caller might avoid a refusal.
// A value can be invalid here and valid elsewhere if it names something that must exist.
func isCircumstantial(refusal *report.Error) bool {
	return refusal.Code != report.CodeInvalid || slices.Contains([]fault.Field{
		fault.Stdin, fault.Env, fault.Unit, fault.Files, fault.User, fault.Group, fault.Dir, fault.ReportFile, fault.CgroupParent,
		fault.ReadOnly, fault.Writable, fault.Hidden, fault.Tmpfs, fault.State, fault.Rootfs, fault.Bundle, fault.Secrets,
	}, fault.Field(refusal.Field))
}

// checkRun is what --dry-run does, and what a run does before its launch.
func checkRun(request Request) error {
	run, err := Build(request)
	if err == nil {
		_, err = runner.Check(run.Spec)
	}
	return err
}

// agree checks that flags, a profile and Show make the same of some settings. It
// returns Show's error.
func (s samples) agree(t *testing.T, settings ...Setting) error {
	t.Helper()
	var toml strings.Builder
	for _, setting := range settings {
		fmt.Fprintf(&toml, "%s = %s\n", setting.Key, quoteTOML(setting.Value))
	}
	file := filepath.Join(s.dir, "p.toml")
	if err := os.WriteFile(file, []byte(toml.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	fail := func(format string, args ...any) {
		t.Helper()
		t.Errorf("%.200q: %s", toml.String(), fmt.Sprintf(format, args...))
	}
	byFlags, byProfile := checkRun(s.request(settings...)), checkRun(s.request(Setting{Key: profileKey, Value: file}))
	shown, byShow := Show([]string{file}, profile.Store{}, s.caller)
	warnings := strings.Join(shown.Warnings, "\n")
	if said := fmt.Sprint(byFlags, byProfile, byShow, warnings); strings.Contains(said, "Spec.") {
		fail("a field of the Spec is mentioned: %s", said)
	}
	if byFlags == nil || byProfile == nil {
		if err := cmp.Or(byFlags, byProfile, byShow); err != nil || strings.Contains(warnings, "refused") {
			fail("as flags: %v; as a profile: %v; shown: %v %s", byFlags, byProfile, byShow, warnings)
		}
		return byShow
	}
	refusal, other := fault.Explain(byProfile), fault.Explain(byFlags)
	if refusal.Code == report.CodeFailed || refusal.Code != other.Code || refusal.Field != other.Field {
		fail("as flags: %#v; as a profile: %#v", other, refusal)
	}
	switch {
	case byShow != nil:
		// A run may meet an obstacle of this host before it gets to the same refusal.
		if !strings.HasSuffix(byShow.Error(), byProfile.Error()) && !isCircumstantial(refusal) {
			fail("a run says %q, but Show says %q", byProfile, byShow)
		}
	case !strings.Contains(warnings, byProfile.Error()):
		fail("a run says %q, but Show says only %q", byProfile, warnings)
	case !isCircumstantial(refusal):
		fail("Show only warns of what no host accepts: %#v", refusal)
	}
	return byShow
}

func (s samples) everySetting() (settings []Setting) {
	for _, o := range Options() {
		for _, value := range s.valuesFor(o) {
			if !o.flagOnly && o.Name != profileKey {
				settings = append(settings, Setting{Key: o.Name, Value: value})
			}
		}
	}
	return settings
}

func TestFlagsProfilesAndShowAgreeOnEachSetting(t *testing.T) {
	s := newSamples(t)
	for _, setting := range s.everySetting() {
		_ = s.agree(t, setting)
	}
}

func TestFlagsProfilesAndShowAgreeOnCombinations(t *testing.T) {
	s := newSamples(t)
	for _, contradiction := range []string{
		"net=host allow-host=api.test", "net=host publish=18080", "net=host secret=PATH=api.test", "sandbox=false ro=/usr", "rootfs=/ bundle=/",
		"timeout=2 outer-timeout=1", "strict-output=true detach=true", "backend=systemd cgroup-parent=/", "backend=cgroup slice=a",
	} {
		if s.agree(t, flags(strings.Fields(contradiction)...)...) == nil {
			t.Errorf("Show accepts %s", contradiction)
		}
	}
	valid := slices.DeleteFunc(s.everySetting(), func(setting Setting) bool {
		_, err := Build(s.request(setting))
		return err != nil
	})
	random := rand.New(rand.NewPCG(1, 2))
	for range 150 {
		var settings []Setting
		for range 4 {
			next := valid[random.IntN(len(valid))]
			if !slices.ContainsFunc(settings, func(earlier Setting) bool { return earlier.Key == next.Key }) {
				settings = append(settings, next)
			}
		}
		_ = s.agree(t, settings...)
	}
}

func TestABadValueCarriesItsCodeAndField(t *testing.T) {
	for assignment, field := range map[string]fault.Field{
		"timeout=soon": fault.Timeout, "grace=-1": fault.Grace, "memory=lots": fault.Memory, "property=Nice=99": fault.Properties,
		"setenv=A B": fault.Env, "uid=no such user": fault.User, "gid=no such group": fault.Group, "stdin=/no/such": fault.Stdin,
		"keep-fd=9": fault.Files, "publish=x": fault.Publish, "resources=/no/such": fault.Resources, "bogus=1": fault.None,
	} {
		_, err := Build(Request{Command: []string{"true"}, Settings: flags(assignment)})
		if err == nil {
			t.Errorf("%s is accepted", assignment)
		} else if got := fault.Explain(err); got.Code != report.CodeInvalid || got.Field != string(field) {
			t.Errorf("%s gives %#v, want the field %q", assignment, got, field)
		}
	}
}

func TestARunInheritsOnlyFromItsCaller(t *testing.T) {
	run, err := Build(Request{Command: []string{"true"}, Settings: flags("setenv=PATH", "setenv=A=1")})
	if want := (runner.Command{Args: []string{"true"}, Env: []string{"A=1"}}); err != nil || !reflect.DeepEqual(run.Spec.Command, want) {
		t.Errorf("got %+v, %v", run.Spec.Command, err)
	}
}
