package sandbox_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/internal/sandbox/launch"
	"github.com/cgrun/cgrun/internal/testhost"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
)

func TestDefaultPolicy(t *testing.T) {
	b := newBench(t)
	b.host(`touch ../neighbour "$ROOT/shared"`)
	b.inside(`
		put file; put ~/vanishes; put /tmp/vanishes; put /var/tmp/vanishes; put /dev/shm/vanishes
		for path in /usr/new /etc/new /new /var/new; do no put $path; done
		for path in ~/.ssh ../neighbour "$ROOT/shared" /sys/fs/cgroup /var/lib; do no test -e "$path"; done
		test -z "$(ls -A /run)"; test -r /etc/passwd; test -x /bin/sh`)
	b.host(`test -s file; no test -e ~/vanishes; test "$(ls -A)" = file`)
}

// A socket can be connected to through a read-only mount.
func TestShowingTheRootLeavesThePrivateDirectoriesPrivate(t *testing.T) {
	b := newBench(t)
	b.host(`touch "$ROOT/shared"`)
	b.policy.ReadOnly = []string{"/"}
	b.inside(`test -d /var/lib; test -z "$(ls -A /run)"; no test -e ~/.ssh; no test -e "$ROOT/shared"`)
}

func TestAMissingWorkingDirectoryIsRefused(t *testing.T) {
	b := newBench(t)
	b.request.Dir += "/absent"
	b.refused("working directory", "absent", "no such")
	b.host(`touch absent`)
	b.refused("working directory", "not a directory")
}

func TestOnlyHarmlessVariablesAreInherited(t *testing.T) {
	b := newBench(t)
	t.Setenv("DUMMY_TOKEN", "secret")
	t.Setenv("TERM", "vt52")
	b.request.Env = nil
	b.inside(`test "$TERM" = vt52; no grep -qs DUMMY_TOKEN= /proc/[0-9]*/environ`)
}

func TestRootCannotReadTheSecretsInEtc(t *testing.T) {
	testhost.Need(t, testhost.Root)
	b := newBench(t)
	b.host(`test -s /etc/shadow`)
	b.changed(b.inside(`test -z "$(cat /etc/shadow)"; test -z "$(find /etc -type f -size +0 ! -perm -o=r)"`))
	b.policy.ReadOnly = []string{"/"}
	b.inside(`test -z "$(cat /etc/shadow)"; test -d /var/lib; no test -e ~/.ssh`)
}

func TestWideWorkingDirectoriesAreNotImplied(t *testing.T) {
	b := newBench(t)
	for dir, why := range map[string]string{
		"/": "root directory", b.home: "a home directory", b.root: "above a home", "/etc": "system", "/var/tmp": "",
	} {
		b.request.Dir = dir
		b.refused(dir, why, "--rw .")
	}
	b.request.Dir, b.policy.Writable = b.home, []string{"~"}
	b.inside(`put asked`)
	b.host(`test -e ~/asked`)
}

func TestTheMoreSpecificPathWins(t *testing.T) {
	b := newBench(t)
	b.host(`mkdir -p ~/"a b"/rw/ro ~/"a b"/hidden/shown ~/"a b"/tmp; cd ~/"a b"; touch hidden/secret hidden/shown/file tmp/old
		echo secret >rw/.env; ln -s "a b" ~/link`)
	b.policy = sandbox.Policy{
		ReadOnly: []string{"~/link/rw/ro", "~/a b/hidden/shown", "~/link"},
		Writable: []string{"../../a b/rw"},
		Hidden:   []string{"~/link/hidden", "~/a b/rw/.env"},
		Tmpfs:    []string{"~/link/tmp", "/fresh"},
	}
	for range 2 {
		b.changed(b.inside(`cd ~/link; no put file; put rw/file; no put rw/ro/file; put /fresh/file
			test "$(ls -A hidden)" = shown; test -e hidden/shown/file; no put hidden/file
			test -z "$(cat rw/.env)"; no put rw/.env; no rm rw/.env; no test -e tmp/old; put tmp/new`))
		slices.Reverse(b.policy.ReadOnly)
		slices.Reverse(b.policy.Hidden)
	}
	b.host(`test -s ~/link/rw/file; no test -e ~/link/tmp/new`)
}

func TestOddBytesInPathsSurvive(t *testing.T) {
	b := newBench(t)
	b.request.Dir = b.project + "/--bind \xff\n"
	must.Do(t, os.Mkdir(b.request.Dir, 0o755))
	must.Do(t, os.WriteFile(b.request.Dir+"/\xfd", nil, 0o644))
	b.policy.Hidden = []string{"\xfe", "\xfd"}
	if o := b.inside(`put "$(printf '\376')"`); o.report.ChangedTotal != 1 {
		t.Errorf("changes: %v", o.report.Changed)
	}
}

func TestAProtectedPathCannotBeMovedAside(t *testing.T) {
	b := newBench(t)
	b.host(`mkdir -p deep/er; echo secret >deep/er/key`)
	b.policy.Hidden = []string{"deep/er/key"}
	b.inside(`no mv deep/er deep/other; no mv deep other; put deep/er/file`)
}

func TestAbsentPathsAreWatchedAndLeaveNoPlaceholder(t *testing.T) {
	b := newBench(t)
	b.policy = sandbox.Policy{ReadOnly: []string{"locked"}, Hidden: []string{".env", "~/.aws"}}
	b.meanwhile = func(*pidfdgroup.Owner, *launch.Instance) { b.host(`test -z "$(ls -A)"`) }
	b.changed(b.inside(`no test -e ~/.aws`))
	b.changed(b.inside(`put .env; mkdir locked`), "created .env", "created locked")
}

func TestBadPoliciesAreRefused(t *testing.T) {
	b := newBench(t)
	b.host(`touch file; ln -s loop ~/loop`)
	for want, policy := range map[string]sandbox.Policy{
		"/no/such does not exist": {ReadOnly: []string{"/no/such"}},
		"--rw absent":             {Writable: []string{"absent"}},
		"no placeholder":          {Tmpfs: []string{"absent"}},
		"not a directory":         {Tmpfs: []string{"file"}},
		"both --rw and --ro":      {ReadOnly: []string{"file"}, Writable: []string{"./file"}},
		"too many levels":         {ReadOnly: []string{"~/loop"}},
		"not a path":              {Hidden: []string{"a\x00--bind"}},
		"only ~ and ~/":           {Hidden: []string{"~bob"}},
		"its own /proc":           {ReadOnly: []string{"/proc"}},
		"at most 800":             {Hidden: make([]string, 801)},
		`--git "rw"`:              {Git: "rw"},
		`--net "all"`:             {Network: "all"},
		"cannot restrict":         {Network: sandbox.HostNetwork, AllowHosts: []string{"example.com"}},
		"--allow-host":            {AllowHosts: []string{"http://example.com/"}},
		"--publish":               {Publish: []string{"70000"}},
		"--rootfs":                {Rootfs: "file"},
		"config.json":             {Bundle: "."},
	} {
		b.policy = policy
		b.refused(want)
	}
	b.host(`test "$(ls -A)" = file`)
}

func TestLinksInTheProjectNeverWidenTheSandbox(t *testing.T) {
	b := newBench(t)
	b.inside(`ln -s ~/.ssh docs; mkdir -p real secrets/inner; ln -s real inner; ln -s secrets/inner peek`)
	b.policy = sandbox.Policy{ReadOnly: []string{"docs"}}
	b.refused("could have made", "--ro "+b.home+"/.ssh")
	b.policy = sandbox.Policy{Rootfs: "docs"}
	b.refused("could have made")
	b.policy = sandbox.Policy{Hidden: []string{"secrets"}, Writable: []string{"peek"}}
	b.refused("could have made")
	b.policy = sandbox.Policy{ReadOnly: []string{"inner"}}
	b.changed(b.inside(`no put inner/file; rm inner; mkdir inner`), "modified inner")
}

func TestALinkNeverChoosesTheProject(t *testing.T) {
	b := newBench(t)
	b.inside(`ln -s ~/.ssh sub`)
	b.request.Dir = b.project + "/sub"
	b.refused("--working-directory", "could have made", "name "+b.home+"/.ssh")
	// No sandbox gets home unasked, and the caller's own way here is the caller's.
	b.host(`ln -s "$PWD" ~/project; ln -s "$PWD" ../short`)
	b.request.Dir = b.home + "/project"
	b.inside(`test -L sub`)
	b.policy.Writable = []string{"~"}
	b.refused("could have made")
	b.policy.Writable, b.request.Dir = nil, ""
	t.Chdir(b.home + "/src/short")
	b.inside(`test -L sub`)
}

func TestOpenFileFollowsNoPlantedLink(t *testing.T) {
	b := newBench(t)
	b.inside(`ln -s ~/.ssh out; ln -s ~/.ssh/id prompt; mkdir real; put real/file`)
	b.host(`ln -s "$PWD/real" ~/mine`)
	t.Setenv("HOME", b.home)
	t.Chdir(b.project)
	r, w, err := os.Pipe()
	must.Do(t, err)
	defer r.Close()
	defer w.Close()
	const create = os.O_WRONLY | os.O_CREATE | os.O_TRUNC | syscall.O_NOFOLLOW
	for _, c := range []struct {
		path  string
		flags int
		want  string
	}{
		{"prompt", os.O_RDONLY, "could have made"},
		{"out/id", os.O_RDONLY, "could have made"},
		{"out/../.ssh/id", create, "could have made"},
		{b.home + "/mine/../out/id", create, "could have made"},
		{"/proc/self/cwd/out/id", create, "could have made"},
		{"prompt", create, "symbolic links"},
		{"absent", os.O_RDONLY, "no such file"},
		{"absent/../new", create, "no such file"},
		{"real/file", os.O_RDONLY, ""},
		{b.home + "/mine/new", create, ""},
		{"absent/", create, "is a directory"},
		{fmt.Sprint("/dev/fd/", r.Fd()), os.O_RDONLY, ""},
	} {
		file, err := sandbox.OpenFile(sandbox.Policy{}, "", c.path, c.flags, 0o600)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v, want %q", c.path, err, c.want)
		}
		_ = file.Close()
	}
	b.host(`test -s ~/.ssh/id; test -e real/new`)
}

func TestAPathThatIsSwappedDuringTheLaunchIsNotShown(t *testing.T) {
	b := newBench(t)
	b.host(`mkdir docs`)
	b.policy.ReadOnly, b.request.Args = []string{"docs"}, []string{"touch", "ran"}
	b.early = func() { b.host(`mv docs old; mkdir ~/elsewhere; ln -s ../../elsewhere docs`) }
	b.refused("docs")
	b.host(`rm docs; mv old docs`)
	b.early = func() { b.host(`mv docs old; mv ~/elsewhere docs`) }
	b.refused("replaced while the sandbox was being made")
	b.host(`no test -e ran`)
}

func TestTheCommandIsMadeVisible(t *testing.T) {
	b := newBench(t)
	b.host(`cd; mkdir -p .local/bin runtime/bin lib/node_modules/tool; cp /bin/sh runtime/bin/own-sh
		printf '#!/usr/bin/env own-sh\ncat ~/lib/node_modules/tool/data; ls -A ~/.local/bin; test ! -e ~/.ssh' >lib/node_modules/tool/cli
		chmod +x lib/node_modules/tool/cli; echo packaged >lib/node_modules/tool/data
		ln -s ../../lib/node_modules/tool/cli .local/bin/tool; touch .local/bin/other`)
	b.request.Env[0] += ":" + b.home + "/.local/bin:" + b.home + "/runtime/bin"
	if o, err := b.run("tool"); err != nil || o.status != 0 || o.output != "packaged\ntool\n" {
		t.Errorf("got %+v, %v", o, err)
	}
	b.inside(`no tool`)
	b.policy.ReadOnly = []string{"~/.local/bin"}
	contains(t, b.inside(`tool`).output, "packaged\nother\ntool\n")

	b.policy, b.request.Args = sandbox.Policy{Hidden: []string{"~/lib"}}, []string{"tool"}
	b.refused("add --ro " + b.home + "/lib/node_modules")
}

func TestAProjectsScriptDoesNotChooseWhatIsShown(t *testing.T) {
	b := newBench(t)
	b.host(`cp /bin/sh ~/private; ln -s ~/private linked; printf '#!%s\necho ran' ~/private >script; chmod +x script`)
	for _, program := range []string{"./linked", "./script"} {
		b.request.Args = []string{program}
		b.refused("add --ro " + b.home + "/private")
	}
	b.policy.ReadOnly = []string{"~/private"}
	if o, err := b.run("./script"); err != nil || o.output != "ran\n" {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestCacheIsKeptForEachProject(t *testing.T) {
	b := newBench(t)
	b.host(`git init -q; mkdir ~/.cache ../other; touch ~/.cache/users-own`)
	b.policy.Cache = true
	b.inside(`test -z "$(ls -A ~/.cache)"; put ~/.cache/kept`)
	b.inside(`test -s ~/.cache/kept; mkdir inner`)
	b.request.Dir += "/inner"
	b.inside(`test -z "$(ls -A ~/.cache)"; put ~/.cache/inner`)
	b.request.Dir = b.project
	b.inside(`test "$(ls -A ~/.cache)" = kept`)
	b.request.Dir = b.project + "/../other"
	b.inside(`test -z "$(ls -A ~/.cache)"`)
	b.host(`no test -e ~/.cache/kept`)
}

// The profile "readonly" has this rule, wherever it is used.
func TestADotDoesNotStandForHome(t *testing.T) {
	b := newBench(t)
	b.request.Dir = b.home
	b.policy.ReadOnly = []string{"."}
	b.refused("a home directory", "--ro "+b.home)
	b.policy.ReadOnly = []string{b.home}
	b.inside(`test -e .ssh`)
}

func TestALinkedDotLocalIsNoInstallation(t *testing.T) {
	b := newBench(t)
	b.host(`cd; mkdir -p disk/bin disk/share; ln -s disk .local; cp /bin/sh disk/bin/tool; touch disk/bin/python3 disk/share/token`)
	if o, err := b.run(b.home+"/.local/bin/tool", "-c", "test ! -e ~/.local/share/token"); err != nil || o.status != 0 {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestRootCannotEnterWhatOthersCanOnlyList(t *testing.T) {
	testhost.Need(t, testhost.Root|testhost.Disposable)
	b := newBench(t)
	b.host(`mkdir -m 744 /etc/cgrun-test; echo dummy >/etc/cgrun-test/key`)
	defer b.host(`rm -r /etc/cgrun-test`)
	b.inside(`no cat /etc/cgrun-test/key`)
}
