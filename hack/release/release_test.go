// Package release_test checks what users install: the output of hack/dist, and "go install".
package release_test

import (
	"debug/elf"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/testhost"
)

const (
	module  = "github.com/cgrun/cgrun"
	version = "0.9.99"
)

func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// tagged returns a new repository with the checkout's present files, tagged as a release.
func tagged(t *testing.T) string {
	repository := t.TempDir()
	run(t, "../..", "sh", "-c", `tar --exclude=./.git --exclude=./dist -c . | tar -C "$0" -x --no-same-owner`, repository)
	run(t, repository, "sh", "-c", `git init -q && git add -A &&
		git -c user.name=test -c user.email=test@example.com commit -qm Release && git tag "$0"`, "v"+version)
	return repository
}

func TestPackages(t *testing.T) {
	testhost.Need(t, testhost.Outer, testhost.Root, testhost.GroupSignals)
	t.Parallel()
	repository := tagged(t)
	run(t, repository, "hack/dist")
	run(t, repository, "hack/host", "-j", "dist", "systemd-257", "hack/release/installed.sh", version)

	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		name := filepath.Join(repository, "dist", "cgrun_"+version+"_linux_"+arch)
		binary, err := elf.Open(name)
		if err != nil {
			t.Fatal(err)
		}
		dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
		if binary.Close(); dynamic || binary.Machine != machine {
			t.Errorf("%s is for %v, dynamic: %v", name, binary.Machine, dynamic)
		}
		if got := run(t, ".", "dpkg-deb", "--show", "--showformat=${Version} ${Architecture}", name+".deb"); got != version+" "+arch {
			t.Errorf("%s.deb is %q", name, got)
		}
		listing := run(t, ".", "rpm", "--query", "--list", "--package", name+".rpm")
		for _, file := range []string{"/usr/bin/cgrun", "/usr/share/man/man1/cgrun.1.gz", "/usr/share/zsh/site-functions/_cgrun"} {
			if !strings.Contains(listing, file+"\n") {
				t.Errorf("%s.rpm lacks %s:\n%s", name, file, listing)
			}
		}
	}
	installRPM(t, filepath.Join(repository, "dist", "cgrun_"+version+"_linux_amd64.rpm"))
}

// installRPM uses an empty root, where any hard dependency would be unmet.
func installRPM(t *testing.T, file string) {
	root := t.TempDir()
	rpm := func(args ...string) string { return run(t, ".", append([]string{"rpm", "--root", root}, args...)...) }
	rpm("--install", file)
	rpm("--verify", "cgrun")
	if got := rpm("--query", "--recommends", "cgrun"); got != "bubblewrap\n" {
		t.Errorf("the .rpm recommends %q", got)
	}
	if got := run(t, ".", "chroot", root, "/usr/bin/cgrun", "--version"); !strings.Contains(got, "v"+version) {
		t.Errorf("--version prints %q", got)
	}
	rpm("--erase", "cgrun")
	if left := run(t, root, "find", "usr", "!", "-type", "d", "-o", "-name", "cgrun"); left != "" {
		t.Errorf("erasing the .rpm leaves:\n%s", left)
	}
}

// The module comes from a local repository and its dependencies from this machine's module cache, so
// nothing is downloaded.
func TestGoInstall(t *testing.T) {
	testhost.Need(t, testhost.Outer)
	t.Parallel()
	outside := t.TempDir()
	cache := strings.TrimSpace(run(t, ".", "go", "env", "GOMODCACHE"))
	run(t, outside, "env",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+tagged(t)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"GIT_ALLOW_PROTOCOL=file", "GOPRIVATE="+module, "GOPROXY=file://"+cache+"/cache/download", "GOSUMDB=off",
		"GOMODCACHE="+outside+"/modules", "GOBIN="+outside+"/bin", "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
		"go", "install", module+"/cmd/cgrun@v"+version)
	if got := run(t, outside, "bin/cgrun", "--version"); !strings.Contains(got, "v"+version) {
		t.Errorf("--version prints %q", got)
	}
	if got := run(t, "../..", "hack/host", "-j", outside+"/bin", "no-systemd", "cgrun", "--allow-missing=groups", "--", "echo", "ran"); !strings.HasSuffix(got, "ran\n") {
		t.Errorf("a run prints %q", got)
	}
}
