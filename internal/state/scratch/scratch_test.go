package scratch

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/testhost"
)

// scene returns a scratch directory, and another with one file in it.
func scene(t *testing.T) (dir, outside string) {
	t.Helper()
	dir, outside = t.TempDir()+"/scratch", t.TempDir()
	held, err := Make(dir, -1, -1)
	if err := errors.Join(err, held.Close(), os.WriteFile(outside+"/precious", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	return dir, outside
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestRemoveFollowsNoLink(t *testing.T) {
	dir, outside := scene(t)
	errs := []error{os.MkdirAll(dir+"/a/b", 0o700), os.Symlink(outside, dir+"/a/b/link"), unix.Mkfifo(dir+"/fifo", 0)}
	for i := range 3000 {
		errs = append(errs, os.WriteFile(fmt.Sprint(dir, "/a/", i), nil, 0))
	}
	errs = append(errs, os.Chmod(dir+"/a/b", 0), os.Chmod(dir+"/a", 0o500), Remove(dir))
	// The directory itself may be replaced, and may be gone.
	errs = append(errs, os.Symlink(outside, dir), Remove(dir), Remove(dir))
	if err := errors.Join(errs...); err != nil || exists(dir) || !exists(outside+"/precious") {
		t.Errorf("%v; scratch is left: %v; the file outside is left: %v", err, exists(dir), exists(outside+"/precious"))
	}
}

func TestRemoveStopsAtABindMount(t *testing.T) {
	testhost.Need(t, testhost.Root, testhost.Disposable)
	dir, outside := scene(t)
	if err := errors.Join(os.Mkdir(dir+"/mount", 0o700), unix.Mount(outside, dir+"/mount", "", unix.MS_BIND, "")); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir+"/mount", 0) })
	if err := Remove(dir); err == nil || !strings.Contains(err.Error(), "mount point") || !exists(outside+"/precious") {
		t.Errorf("%v; the file outside is left: %v", err, exists(outside+"/precious"))
	}
}
