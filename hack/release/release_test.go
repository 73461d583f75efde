// Package release_test checks what users install: the output of hack/dist, and "go install".
package release_test

import (
	"debug/buildinfo"
	"debug/elf"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

const (
	module  = "github.com/cgrun/cgrun"
	version = "0.9.99"
)

const sandboxedStep = `cd "$(mktemp -d)"; run=$(cgrun open --allow-missing=groups --sandbox)
	cgrun exec "$run" -- echo ran; cgrun stop "$run" >/dev/null`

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
		checkNotices(t, name)
	}
	installRPM(t, filepath.Join(repository, "dist", "cgrun_"+version+"_linux_amd64.rpm"))
}

// checkNotices checks that each package made from a binary has the whole licence of Go, and of every
// module that the binary itself says it was linked from.
func checkNotices(t *testing.T, binary string) {
	data, err := os.ReadFile(binary + ".NOTICES")
	must.Do(t, err)
	notices := string(data)
	info, err := buildinfo.ReadFile(binary)
	must.Do(t, err)
	directories := map[string]string{"Go " + info.GoVersion: run(t, ".", "go", "env", "GOROOT")}
	for _, dep := range info.Deps {
		directories[dep.Path+" "+dep.Version] = run(t, ".", "go", "list", "-m", "-f", "{{.Dir}}", dep.Path)
	}
	for component, directory := range directories {
		entries, err := os.ReadDir(strings.TrimSpace(directory))
		must.Do(t, err)
		for _, entry := range entries {
			if name := strings.ToUpper(entry.Name()); strings.HasPrefix(name, "LICENSE") || strings.HasPrefix(name, "NOTICE") {
				text, err := os.ReadFile(filepath.Join(strings.TrimSpace(directory), entry.Name()))
				must.Do(t, err)
				if !strings.Contains(notices, component+": "+entry.Name()+"\n\n"+string(text)) {
					t.Errorf("%s.NOTICES lacks the %s of %s", binary, entry.Name(), component)
				}
			}
		}
	}
	named := map[string]bool{}
	for _, heading := range regexp.MustCompile(`(?m)^======== (.+): `).FindAllStringSubmatch(notices, -1) {
		named[heading[1]] = true
	}
	if got, want := slices.Sorted(maps.Keys(named)), slices.Sorted(maps.Keys(directories)); !slices.Equal(got, want) {
		t.Errorf("%s.NOTICES names %q, and the binary has %q", binary, got, want)
	}

	for format, extract := range map[string]string{
		".tar.gz": `tar -xOf "$0" --wildcards '*/share/licenses/cgrun/NOTICES'`,
		".deb":    `dpkg-deb --fsys-tarfile "$0" | tar -xO ./usr/share/doc/cgrun/copyright`,
		".rpm":    `rpm --root "$1" --install --ignorearch --excludedocs "$0" && cat "$1"/usr/share/licenses/cgrun/NOTICES`,
	} {
		// The output of rpm may start with a warning that this is not its kind of system.
		if got := run(t, ".", "sh", "-c", extract, binary+format, t.TempDir()); !strings.HasSuffix(got, notices) {
			t.Errorf("%s%s has other notices:\n%.500s", binary, format, got)
		}
	}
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
	if got := run(t, "../..", "hack/host", "-j", outside+"/bin", "no-systemd", "sh", "-ec", sandboxedStep); !strings.HasSuffix(got, "ran\n") {
		t.Errorf("a sandboxed step prints %q", got)
	}
}
