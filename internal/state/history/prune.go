package history

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// LogSuffix follows the id in the name of a detached run's log.
	LogSuffix     = ".log"
	recordSuffix  = ".json"
	partialSuffix = ".partial"
	// tallyName grows by a byte with each Save, so that runs which know
	// nothing of each other can share the cost of pruning.
	tallyName = ".saves"

	maxRecords = 1000
	// batch is how far the count may run over before Save prunes.
	batch  = maxRecords / 16
	day    = 24 * time.Hour
	maxAge = 30 * day
)

// PruneOptions adjusts Prune.
type PruneOptions struct {
	// Before, unless zero, takes the place of the bound of 30 days.
	Before time.Time
	// DryRun removes nothing.
	DryRun bool
}

// Prune removes the records beyond the bounds of age and count, and returns
// their ids. A detached run's log goes with its record.
func Prune(h report.History, o PruneOptions) ([]string, error) {
	dir, err := os.OpenFile(h.Dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	records, err := survey(dir, !o.DryRun)
	failures := []error{err}
	before := cmp.Or(o.Before, time.Now().Add(-maxAge))
	var pruned []string
	for i, r := range records {
		if i < maxRecords && !time.Unix(0, r.saved).Before(before) {
			continue
		}
		if !o.DryRun {
			if err := r.remove(dir); err != nil {
				if !errors.Is(err, fs.ErrNotExist) {
					failures = append(failures, err)
				}
				continue
			}
		}
		pruned = append(pruned, r.id)
	}
	return pruned, errors.Join(failures...)
}

type record struct {
	id     string
	saved  int64
	hasLog bool
}

// survey returns the records, newest first. If asked to tidy, it removes the
// halves of records whose writers were killed. A run waits for it, so it takes
// one system call for each record.
func survey(dir *os.File, tidy bool) ([]record, error) {
	names, err := dir.Readdirnames(-1)
	logs := map[string]bool{}
	for _, name := range names {
		if id, ok := strings.CutSuffix(name, LogSuffix); ok {
			logs[id] = true
		}
	}
	fd, records := int(dir.Fd()), make([]record, 0, len(names))
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue // Another process is pruning too.
		}
		if id, ok := strings.CutSuffix(name, recordSuffix); ok && runid.Check(id) == nil {
			records = append(records, record{id, stat.Mtim.Nano(), logs[id]})
		} else if tidy && strings.HasSuffix(name, partialSuffix) && time.Since(time.Unix(stat.Mtim.Unix())) > time.Hour {
			_ = unix.Unlinkat(fd, name, 0)
		}
	}
	slices.SortFunc(records, func(a, b record) int {
		if a.saved != b.saved {
			return cmp.Compare(b.saved, a.saved)
		}
		return cmp.Compare(a.id, b.id)
	})
	return records, err
}

func (r record) remove(dir *os.File) error {
	path := filepath.Join(dir.Name(), r.id)
	if r.hasLog {
		_ = os.RemoveAll(path + LogSuffix) // gc finds a log that has no record.
	}
	if err := os.Remove(path + recordSuffix); err != nil {
		return fmt.Errorf("prune the history: %w", err)
	}
	return nil
}

// pruneDue counts one Save. It is true once for each batch of them, and for
// the first of each day.
func pruneDue(h report.History) bool {
	f, err := os.OpenFile(filepath.Join(h.Dir, tallyName), os.O_WRONLY|os.O_CREATE|os.O_APPEND|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return true
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() >= batch || info.ModTime().Before(time.Now().Truncate(day)) {
		_ = f.Truncate(0)
		return true
	}
	_, err = f.WriteString(".")
	return err != nil
}
