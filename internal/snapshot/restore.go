package snapshot

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/snapstore"
)

// errJustChanged is the failure of a step whose file is no longer as it was recorded.
var errJustChanged = errors.New("it changed during the undo")

// restorer carries out an undo's steps. A file is made under a temporary name and then
// renamed, so it is never half written, and a link in its place is replaced and not followed.
type restorer struct {
	store    *snapstore.Store
	tempName string
	// done is told of each path that has been put back.
	done func(Change)
	// failures has an error for each step that failed. The others go on.
	failures []error
}

func (r *restorer) carryOut(d directory, s *step) {
	var err error
	switch {
	case s.want.IsDir():
		err = r.restoreDirectory(d, s)
	case s.want.Exists():
		err = r.restoreFile(d, s)
	default:
		err = r.remove(d, s)
	}
	if err != nil {
		r.failures = append(r.failures, pathError("cannot put back", s.path, err))
	} else if listed := s.listed(); !same(listed.Before, listed.After) {
		r.done(listed)
	}
}

func (r *restorer) carryOutInside(d directory, s *step) {
	// An undo that was killed may have left this.
	_ = unix.Unlinkat(int(d), r.tempName, 0)
	for _, inner := range s.inside {
		r.carryOut(d, inner)
	}
}

func (r *restorer) restoreDirectory(d directory, s *step) error {
	if !s.now.IsDir() {
		if err := r.remove(d, s); err != nil {
			return err
		}
		if err := unix.Mkdirat(int(d), s.name, 0o700); err != nil {
			return err
		}
	}
	var stat unix.Stat_t
	if err := d.lstat(s.name, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return errJustChanged
	}
	fd, done, err := d.open(entry{Name: s.name, Mode: stat.Mode, UID: stat.Uid}, toChange)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if !s.now.IsDir() {
		// If the undo is killed while it fills the directory, the next must not take 0700 for the user's choice.
		interim := s.want
		interim.Mode |= toChange
		_ = setOwnerAndMode(fd, interim) // The final call reports a failure.
	}
	r.carryOutInside(directory(fd), s)
	done()
	if same(s.now, s.want) {
		return nil
	}
	return setOwnerAndMode(fd, s.want)
}

func (r *restorer) restoreFile(d directory, s *step) error {
	_ = unix.Unlinkat(int(d), r.tempName, 0)
	err := r.makeTemp(d, s.want)
	if err == nil && s.now.IsDir() {
		err = r.remove(d, s)
	} else if err == nil {
		err = r.checkSaved(d, s)
	}
	if err == nil {
		err = unix.Renameat(int(d), r.tempName, int(d), s.name)
	}
	if err != nil {
		_ = unix.Unlinkat(int(d), r.tempName, 0)
	}
	return err
}

func (r *restorer) makeTemp(d directory, want entry) error {
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
	switch want.Type() {
	case unix.S_IFLNK:
		if err := unix.Symlinkat(want.Target, int(d), r.tempName); err != nil {
			return err
		}
		_ = unix.Fchownat(int(d), r.tempName, int(want.UID), int(want.GID), unix.AT_SYMLINK_NOFOLLOW) // See setOwnerAndMode.
		return nil
	case unix.S_IFIFO:
		if err := unix.Mkfifoat(int(d), r.tempName, 0o600); err != nil {
			return err
		}
		flags = unix.O_RDONLY | unix.O_NONBLOCK
	}
	fd, err := unix.Openat(int(d), r.tempName, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), want.Name)
	// A FIFO is opened by its name, which the directory's owner may have given to another file.
	if info, statErr := file.Stat(); statErr != nil || !want.IsFile() && info.Mode().Type() != os.ModeNamedPipe {
		err = cmp.Or(statErr, errJustChanged)
	} else if want.IsFile() {
		err = r.store.Copy(file, want.Hash)
	}
	if err == nil {
		err = setOwnerAndMode(fd, want)
	}
	return cmp.Or(err, file.Close())
}

// setOwnerAndMode leaves a file with the caller if the caller may not give it away. The
// file must then not run with the caller's rights.
func setOwnerAndMode(fd int, want entry) error {
	permissions := want.Permissions()
	if unix.Fchown(fd, int(want.UID), int(want.GID)) != nil && !want.IsDir() {
		permissions &^= unix.S_ISUID | unix.S_ISGID
	}
	return unix.Fchmod(fd, permissions)
}

// remove removes what is at a step's path, if anything is.
func (r *restorer) remove(d directory, s *step) error {
	if !s.now.IsDir() {
		if err := r.checkSaved(d, s); err != nil || !s.now.Exists() {
			return err
		}
		return unix.Unlinkat(int(d), s.name, 0)
	}
	err := d.within(s.now, toChange, func(d directory) error {
		r.carryOutInside(d, s)
		return nil
	})
	if err != nil {
		return err
	}
	return unix.Unlinkat(int(d), s.name, unix.AT_REMOVEDIR)
}

// checkSaved makes sure that what is about to be replaced is what the undo has recorded.
func (r *restorer) checkSaved(d directory, s *step) error {
	var stat unix.Stat_t
	if err := d.lstat(s.name, &stat); errors.Is(err, unix.ENOENT) && !s.now.Exists() {
		return nil
	} else if err != nil {
		return err
	}
	// The time of the last change of status is of no use: removing a hard link changes it.
	if stat.Mode != s.now.Mode || s.now.IsFile() && (stat.Ino != s.now.Inode || stat.Size != s.now.Size || stat.Mtim.Nano() != s.now.Modified) {
		return errJustChanged
	}
	if s.now.IsFile() && !r.store.Has(s.now.Hash, s.now.Size) {
		return errors.New("its present content could not be saved")
	}
	return nil
}
