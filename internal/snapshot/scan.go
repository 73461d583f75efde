package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/state/snapstore"
)

// What is left out of a snapshot.
const (
	// An ignored directory is left out if it holds more than either of these.
	maxIgnoredEntries = 2000
	maxIgnoredBytes   = 50 << 20
	// A file is left out past this size, or in .git past maxBytes.
	maxFileBytes = 1 << 30
	maxDepth     = 200
)

// A run's snapshot fails if the rest of the project is larger than either of these.
const (
	maxEntries = 2_000_000
	maxBytes   = 10 << 30
)

// ErrTooLarge is wrapped by the error for a project that is past the limits of a snapshot.
var ErrTooLarge = errors.New("it is too large")

// scan takes one snapshot, in two passes. The first, in this file, only looks at names and
// their status, and so finds out quickly how much there is to read. The second, in copy.go,
// reads and stores it.
type scan struct {
	ctx      context.Context
	store    *snapstore.Store
	manifest *snapstore.Manifest
	// cache is an earlier snapshot, whose hashes hold for the files whose status is unchanged.
	cache snapstore.Hash
	// first is the run's first snapshot, if this is a later one. It decides what is left out,
	// so that the run cannot hide a change by editing an ignore file.
	first snapstore.Hash
	// unlimited lifts the limits on the project's size and on the use of the disk.
	unlimited bool
	progress  func(Progress)

	started time.Time
	// device is the project's file system, and state is cgrun's own directory.
	device uint64
	state  unix.Stat_t
	buffer []byte

	seen    amount
	read    Progress
	leftOut []string
}

// amount counts entries, and the bytes of those that are regular files.
type amount struct{ entries, bytes int64 }

// place is where a directory is in the project, and what that means for its entries.
type place struct {
	path  string
	depth int
	rules ignoreRules
	// ignored means that git ignores the directory, and small that it was measured too.
	inGit, ignored, small bool
}

// listing is a directory that has been looked at.
type listing struct {
	entries []entry
	// unread has the indexes of the files that must be read, and changed has the
	// subdirectories that differ from the cache's.
	unread  []int
	changed []subdirectory
}

type subdirectory struct {
	index int
	*listing
}

// take stores the snapshot, and returns its hash.
func (s *scan) take() (snapstore.Hash, error) {
	project := string(s.manifest.Project)
	s.started, s.buffer = time.Now(), make([]byte, 32<<10)
	if err := unix.Stat(filepath.Dir(s.store.Dir()), &s.state); err != nil {
		return snapstore.Hash{}, pathError("stat", filepath.Dir(s.store.Dir()), err)
	}
	parent, err := openParent(project)
	if err != nil {
		return snapstore.Hash{}, err
	}
	defer parent.close()
	// A cache that is missing or damaged only makes the scan slower.
	cached, _ := s.store.Root(s.cache)
	var first entry
	if s.isLater() {
		if first, err = s.store.Root(s.first); err != nil {
			return snapstore.Hash{}, err
		}
	}
	var above place
	for _, file := range s.manifest.IgnoreFiles {
		above.rules = above.rules.with(string(file.Dir), file.Text)
	}
	top := new(listing)
	if err := s.lookAt(parent, above, filepath.Base(project), cached, first, top); err != nil {
		return snapstore.Hash{}, err
	}
	if len(top.entries) > 0 && top.entries[0].LeftOut {
		return snapstore.Hash{}, errors.New("it cannot be read, or it is cgrun's own directory")
	}
	return s.copyListing(parent, "", top)
}

func (s *scan) isLater() bool { return s.first != snapstore.Hash{} }

// lookAt adds one name of d to a listing. cached and first are its entries in those snapshots.
func (s *scan) lookAt(d directory, at place, name string, cached, first entry, into *listing) error {
	var stat unix.Stat_t
	err := d.lstat(name, &stat)
	e := s.describe(name, &stat)
	if at.depth == 0 {
		s.device = stat.Dev
	}
	switch {
	case err != nil:
	case first.LeftOut:
		err = errLeaveOut
	case e.IsDir():
		err = s.lookAtDirectory(d, at, &e, &stat, cached, first, into)
	case e.Type() == unix.S_IFLNK:
		e.Target, err = d.readlink(name)
	case !e.IsFile():
	case e.Size > maxBytes || e.Size > maxFileBytes && !at.inGit:
		err = errLeaveOut
	default:
		s.seen.bytes += e.Size
		if e.Hash = cached.Hash; e != cached || e.Changed == 0 {
			into.unread = append(into.unread, len(into.entries))
			s.read.Files++
			s.read.Bytes += e.Size
		}
	}
	if err != nil {
		if e, err = s.afterFailure(join(at.path, name), e, err); !e.Exists() {
			return err
		}
	}
	s.seen.entries++
	into.entries = append(into.entries, e)
	return nil
}

// errLeaveOut is how a part of the scan says that an entry is not to be recorded.
var errLeaveOut = errors.New("left out")

// afterFailure returns what to record of an entry that could not be read: nothing if it has
// gone, and only its name if it is out of reach. Any other failure ends the scan. Failures
// of the store come with their path, and are never taken for the project's.
func (s *scan) afterFailure(path string, e entry, err error) (entry, error) {
	errno, bare := err.(unix.Errno) //nolint:errorlint // A wrapped one is about another file.
	switch {
	case errno == unix.ENOENT:
		return entry{}, nil
	// The last four mean that the name has just been given to a file of another type.
	case errors.Is(err, errLeaveOut), slices.Contains([]unix.Errno{unix.EACCES, unix.EPERM, unix.ELOOP, unix.ENOTDIR, unix.ENXIO, unix.EINVAL}, errno):
		s.leftOut = append(s.leftOut, path)
		return entry{Name: e.Name, Mode: cmp.Or(e.Type(), unix.S_IFREG), LeftOut: true}, nil
	case bare:
		return entry{}, pathError("read", path, err)
	}
	return entry{}, err
}

// describe returns the entry of a file with that status, without its hash or target.
func (s *scan) describe(name string, stat *unix.Stat_t) entry {
	e := entry{Name: name, Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid}
	if !e.IsFile() {
		return e
	}
	e.Size, e.Inode, e.Modified = stat.Size, stat.Ino, stat.Mtim.Nano()
	// A file that changed within the last tick of its file system's clock could change
	// again and keep its times. Some file systems count only whole seconds, or every other.
	tick := 50 * time.Millisecond
	if stat.Ctim.Nsec == 0 {
		tick = 2 * time.Second
	}
	if changed := stat.Ctim.Nano(); changed < s.started.UnixNano()-int64(tick) {
		e.Changed = changed
	}
	return e
}

// lookAtDirectory completes e if nothing under it has changed, and otherwise adds it to the
// changed subdirectories of its parent.
func (s *scan) lookAtDirectory(parent directory, above place, e *entry, stat *unix.Stat_t, cached, first entry, into *listing) error {
	at := above
	at.path, at.depth, at.inGit = join(above.path, e.Name), above.depth+1, above.inGit || e.Name == ".git"
	if stat.Dev != s.device || stat.Dev == s.state.Dev && stat.Ino == s.state.Ino || at.depth > maxDepth {
		return errLeaveOut
	}
	s.progress(s.read)
	if err := s.checkLimits(); err != nil {
		return err
	}
	return parent.within(*e, toList, func(d directory) error {
		names, err := d.names(s.buffer)
		if err != nil {
			return err
		}
		cachedEntries, cacheErr := s.store.Listing(cached)
		firstEntries := cachedEntries
		if first != cached || cacheErr != nil {
			if firstEntries, err = s.store.Listing(first); err != nil {
				return err
			}
		}
		if err := s.applyIgnoreRules(d, &at, names, first, firstEntries); err != nil {
			return err
		}
		l := &listing{entries: make([]entry, 0, len(names))}
		inCache, inFirst := cursor{cachedEntries}, cursor{firstEntries}
		for _, name := range names {
			if name == s.manifest.TempName {
				continue
			}
			if err := s.lookAt(d, at, name, inCache.seek(name), inFirst.seek(name), l); err != nil {
				return err
			}
		}
		if cached.IsDir() && cacheErr == nil && l.unread == nil && l.changed == nil && slices.Equal(l.entries, cachedEntries) {
			e.Hash, e.Size = cached.Hash, cached.Size
		} else {
			into.changed = append(into.changed, subdirectory{len(into.entries), l})
		}
		return s.checkLimits()
	})
}

// applyIgnoreRules returns errLeaveOut for a large, ignored directory. For any other it adds
// the directory's own rules to its place.
func (s *scan) applyIgnoreRules(d directory, at *place, names []string, first entry, firstEntries []entry) (err error) {
	if at.inGit || at.small {
		return nil
	}
	var own []byte
	if s.isLater() && first.IsDir() {
		if file := find(firstEntries, ignoreFileName); file.IsFile() && file.Size <= maxIgnoreFile {
			if own, err = s.store.Read(file.Hash); err != nil {
				return err
			}
		}
	} else if _, found := slices.BinarySearch(names, ignoreFileName); found {
		own = readIgnoreFile(d, ignoreFileName)
	}
	path := filepath.Join(string(s.manifest.Project), at.path)
	if at.path != "." {
		at.ignored = at.ignored || at.rules.ignores(path) || ignoresEverything(own)
	}
	at.rules = at.rules.with(path, own)
	// What the first snapshot has, every later one has too, however much it has grown.
	if at.ignored && !first.Exists() {
		if at.small = s.fits(d, names, &amount{maxIgnoredEntries, maxIgnoredBytes}); !at.small {
			return errLeaveOut
		}
	}
	return nil
}

// fits takes all that is under d from room, and reports whether there was enough.
func (s *scan) fits(d directory, names []string, room *amount) bool {
	room.entries -= int64(len(names))
	for _, name := range names {
		var stat unix.Stat_t
		if room.entries < 0 || room.bytes < 0 {
			break
		}
		if d.lstat(name, &stat) != nil {
			continue
		}
		e := s.describe(name, &stat)
		room.bytes -= e.Size
		if e.IsDir() && stat.Dev == s.device {
			// What cannot be read here is not recorded either.
			_ = d.within(e, toList, func(sub directory) error {
				names, err := sub.names(s.buffer)
				s.fits(sub, names, room)
				return err
			})
		}
	}
	return room.entries >= 0 && room.bytes >= 0
}

func (s *scan) checkLimits() error {
	switch {
	case s.unlimited:
	case s.seen.entries > maxEntries:
		return fmt.Errorf("%w, with more than %d files", ErrTooLarge, maxEntries)
	case s.seen.bytes > maxBytes:
		return fmt.Errorf("%w, with more than %s of files", ErrTooLarge, units.FormatSize(maxBytes))
	}
	return context.Cause(s.ctx)
}

// cursor finds names in a listing, in sorted order.
type cursor struct{ rest []entry }

func (c *cursor) seek(name string) entry {
	for len(c.rest) > 0 && c.rest[0].Name < name {
		c.rest = c.rest[1:]
	}
	if len(c.rest) > 0 && c.rest[0].Name == name {
		return c.rest[0]
	}
	return entry{}
}
