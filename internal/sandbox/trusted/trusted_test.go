package trusted

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cgrun/cgrun/internal/testhost"
)

func TestHelpersMustBeRootsAlone(t *testing.T) {
	if path, err := Find("sh", []string{"/no/such", "/bin"}); err != nil || !strings.HasSuffix(path, "sh") {
		t.Errorf("the system's shell: %q, %v", path, err)
	}
	t.Setenv("PATH", "/bin")
	if _, err := Find("sh", []string{"/no/such"}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a helper that is only in PATH: %v", err)
	}
	// Everyone may write to the temporary directory's parent.
	dir := t.TempDir()
	if err := os.Symlink("/bin/sh", dir+"/helper"); err != nil {
		t.Fatal(err)
	}
	if _, err := Find("helper", []string{dir}); err == nil || !strings.Contains(err.Error(), "cannot trust") {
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
		if _, err := Find("helper", []string{dir}); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("after %s: %v, want %q", change, err, want)
		}
	}
}
