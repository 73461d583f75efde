package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// A runtime directory holds what matters only while runs last: their control sockets,
// the locks on unit names, and the markers of runs that have neither a scope nor a history.
//
// All of a user's runs must agree on it. So it depends on no variable, and is not
// under /run/user, which a cron job lacks until its user logs in.
const (
	runtimePrefix = "cgrun-"
	// UnitLocks is the name of the file that holds the locks on unit names.
	UnitLocks = "units.lock"
	// SocketSuffix ends the name of every socket.
	SocketSuffix = ".sock"
	// GitCopiesPrefix begins the name of each directory with a sandbox's copies of git's files.
	GitCopiesPrefix = "git-copies-"
)

// ControlSocket returns the path of a live run's socket in a runtime directory.
func ControlSocket(dir, id string) string { return filepath.Join(dir, id+SocketSuffix) }

// runtimeParents are tried in this order. Usually only root can write to the
// first, and a container with a read-only root can write only to the last.
var runtimeParents = [...]string{"/run", "/tmp", "/dev/shm"}

// MakeRuntimeDir returns the caller's runtime directory, and makes it if need be.
func MakeRuntimeDir() (dir string, err error) { return MakeRuntimeDirOf(os.Geteuid()) }

// MakeRuntimeDirOf is MakeRuntimeDir for a thread of root's that has that user's rights to files.
func MakeRuntimeDirOf(uid int) (dir string, err error) {
	for _, parent := range runtimeParents {
		dir = filepath.Join(parent, runtimePrefix+strconv.Itoa(uid))
		if err = os.Mkdir(dir, 0o700); err == nil || errors.Is(err, fs.ErrExist) {
			if err = checkPrivate(dir, uid); err == nil {
				return dir, nil
			}
		}
	}
	return "", err
}

// RuntimeDirs returns the runtime directories that exist, by user. Root gets
// every user's, and anyone else their own.
func RuntimeDirs() map[int][]string {
	found, caller := map[int][]string{}, os.Geteuid()
	for _, parent := range runtimeParents {
		dirs := []string{filepath.Join(parent, runtimePrefix+strconv.Itoa(caller))}
		if caller == 0 {
			dirs, _ = filepath.Glob(filepath.Join(parent, runtimePrefix+"[0-9]*"))
		}
		for _, dir := range dirs {
			uid, err := strconv.Atoi(strings.TrimPrefix(filepath.Base(dir), runtimePrefix))
			if err == nil && checkPrivate(dir, uid) == nil {
				found[uid] = append(found[uid], dir)
			}
		}
	}
	return found
}

// RuntimeDirsOf yields the runtime directories that one user has.
func RuntimeDirsOf(uid int) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, parent := range runtimeParents {
			if dir := filepath.Join(parent, runtimePrefix+strconv.Itoa(uid)); checkPrivate(dir, uid) == nil && !yield(dir) {
				return
			}
		}
	}
}

// checkPrivate refuses a directory that another user made, or can write to.
func checkPrivate(dir string, uid int) error {
	var stat syscall.Stat_t
	if err := syscall.Lstat(dir, &stat); err != nil {
		return &fs.PathError{Op: "lstat", Path: dir, Err: err}
	}
	if stat.Mode&syscall.S_IFMT != syscall.S_IFDIR || int(stat.Uid) != uid || stat.Mode&0o077 != 0 {
		return fmt.Errorf("%s is not a private directory of user %d", dir, uid)
	}
	return nil
}
