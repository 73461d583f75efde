package sandbox

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/cgrun/cgrun/internal/testhost"
)

func TestFilterDeniesForeignABIs(t *testing.T) {
	program, err := filter()
	if err != nil {
		t.Fatal(err)
	}
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	verdict := func(arch, call uint32) uint32 {
		// The library's machine reads in network order.
		data := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, call), arch)
		result, err := vm.Run(append(data, make([]byte, 56)...))
		if err != nil {
			t.Fatal(err)
		}
		return uint32(result)
	}
	allowed := 0
	for _, arch := range []uint32{unix.AUDIT_ARCH_X86_64, unix.AUDIT_ARCH_AARCH64, unix.AUDIT_ARCH_I386, unix.AUDIT_ARCH_ARM} {
		switch got := verdict(arch, unix.SYS_GETPID); {
		case got == unix.SECCOMP_RET_ALLOW && verdict(arch, x32Calls|unix.SYS_GETPID) == unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS):
			allowed++
		case got != unix.SECCOMP_RET_KILL_PROCESS:
			t.Errorf("architecture %#x gets %#x", arch, got)
		}
	}
	if allowed != 1 {
		t.Errorf("%d architectures are allowed", allowed)
	}
}

func TestHelpersMustBeRootsAlone(t *testing.T) {
	if path, err := findHelper("sh", []string{"/no/such", "/bin"}); err != nil || !strings.HasSuffix(path, "sh") {
		t.Errorf("the system's shell: %q, %v", path, err)
	}
	t.Setenv("PATH", "/bin")
	if _, err := findHelper("sh", []string{"/no/such"}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a helper that is only in PATH: %v", err)
	}
	// Everyone may write to the temporary directory's parent.
	dir := t.TempDir()
	if err := os.Symlink("/bin/sh", dir+"/helper"); err != nil {
		t.Fatal(err)
	}
	if _, err := findHelper("helper", []string{dir}); err == nil || !strings.Contains(err.Error(), "cannot trust") {
		t.Errorf("a link that others could replace: %v", err)
	}
}

func TestEachFaultOfAHelperIsNamed(t *testing.T) {
	testhost.Need(t, testhost.Root|testhost.Disposable)
	for change, want := range map[string]string{
		"true": "", "chown 4321 helper": "uid 4321", "chown 4321 .": "uid 4321", "chmod g+w helper": "written by others",
		"chmod o+w .": "written by others", "echo '#!/bin/sh' >helper": "not an ELF",
	} {
		dir, err := os.MkdirTemp("/var/lib", "cgrun-test") // Every parent must be root's alone.
		if err != nil {
			t.Fatal(err)
		}
		defer os.RemoveAll(dir)
		if out, err := exec.Command("sh", "-ec", `cd "$0"; cp /bin/true helper; `+change, dir).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		if _, err := findHelper("helper", []string{dir}); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("after %s: %v, want %q", change, err, want)
		}
	}
}

// The end-to-end tests provoke the causes that a test host can have.
func TestDiagnosisGivesTheNarrowRemedy(t *testing.T) {
	const apparmor = "kernel/apparmor_restrict_unprivileged_userns"
	for _, c := range []struct{ words, sysctl, value, want string }{
		{"bwrap: setting up uid map: Permission denied", apparmor, "1", "apparmor_parser"},
		{"bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", apparmor, "1", "apparmor_parser"},
		{"bwrap: No permissions to create new namespace", "kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"},
		{"bwrap: Creating new namespace failed: Operation not permitted", apparmor, "0", "a container"},
		{"bwrap: Creating new namespace failed: Resource temporarily unavailable", apparmor, "1", "--pids"},
		{"bwrap: Unknown option --size", "", "", "0.8"},
		{"bwrap: execvp /proc/self/fd/5: No such file or directory", "", "", "CGO_ENABLED=0"},
	} {
		got := diagnose(c.words, func(name string) string { return map[string]string{c.sysctl: c.value}[name] }).Error()
		if !strings.Contains(got, c.words) || !strings.Contains(got, c.want) {
			t.Errorf("%q lacks bwrap's words or %q", got, c.want)
		}
	}
}

func TestLocateAgreesWithTheStandardLibrary(t *testing.T) {
	root := t.TempDir()
	if err := os.MkdirAll(root+"/a/b", 0o755); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{"rel": "a/b", "a/abs": root + "/rel", "a/b/rel": "../..", "a/b/abs": "abs", "a/a": "gone"} {
		if err := os.Symlink(text, filepath.Join(root, name)); err != nil {
			t.Fatal(err)
		}
	}
	names := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "rel", "abs", "..", ".", ""}), 0, 6)
	for seed := range 500 {
		path := root + "/" + strings.Join(names.Example(seed), "/")
		want, wantErr := filepath.EvalSymlinks(path)
		got, err := locate(path)
		if found := err == nil && got.info != nil; found != (wantErr == nil) || found && got.path != want {
			t.Errorf("%s: got %+v, %v; want %s, %v", path, got, err, want, wantErr)
		}
	}
}
