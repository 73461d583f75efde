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

	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// tallyName is a file that grows by a byte with each Save, so that runs which
	// know nothing of each other can share the cost of pruning.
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

// Prune removes the files of the ended runs that are beyond the bounds of age and
// count, and returns their ids. A run that ended without a record is kept as long
// as one with a record, so that its unit name does not come to mean an earlier run.
// The count spares the latest run and the latest success of each recent unit name.
func Prune(h report.History, o PruneOptions) ([]string, error) {
	dir, err := os.OpenFile(h.Dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	runs, err := endedRuns(dir, !o.DryRun)
	failures := []error{err}
	before := cmp.Or(o.Before, time.Now().Add(-maxAge))
	latest := latestIDs(h, !o.DryRun)
	var pruned []string
	for i, r := range runs {
		if (i < maxRecords || latest[r.id]) && !time.Unix(0, r.saved).Before(before) {
			if !o.DryRun && r.provisional {
				r.makeFinal(h.Dir)
			}
			continue
		}
		if !o.DryRun {
			if err := r.remove(h.Dir); err != nil {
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

// run is what a history holds of one run.
type run struct {
	id string
	// saved is when the latest of its record, provisional report and marker was written.
	saved                            int64
	record, provisional, marker, log bool
}

// endedRuns returns the runs that will write nothing more, newest first. If asked
// to tidy, it removes the files whose writers were killed before they wrote them
// whole. A run waits for it, so it takes one system call for each record.
func endedRuns(dir *os.File, tidy bool) ([]*run, error) {
	names, err := dir.Readdirnames(-1)
	fd, byID := int(dir.Fd()), make(map[string]*run, len(names))
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue // Another process is pruning too.
		}
		id, kind := layout.Parse(name)
		if strings.HasSuffix(name, partialSuffix) || kind == layout.Marker && stat.Size == 0 {
			if tidy && time.Since(time.Unix(stat.Mtim.Unix())) > time.Hour {
				_ = unix.Unlinkat(fd, name, 0)
			}
		} else if kind != "" {
			if byID[id] == nil {
				byID[id] = &run{id: id}
			}
			byID[id].add(kind, stat.Mtim.Nano())
		}
	}
	runs := make([]*run, 0, len(byID))
	for _, r := range byID {
		if r.marker || r.provisional {
			if !layout.Unfinished(dir.Name(), r.id) {
				runs = append(runs, r)
			}
		} else if r.record {
			runs = append(runs, r)
		}
	}
	slices.SortFunc(runs, func(a, b *run) int { return cmp.Or(cmp.Compare(b.saved, a.saved), cmp.Compare(a.id, b.id)) })
	return runs, err
}

func (r *run) add(kind layout.Kind, written int64) {
	switch kind {
	case layout.Log, layout.StepLogs:
		r.log = true
		return
	case layout.Record:
		r.record = true
	case layout.Provisional:
		r.provisional = true
	case layout.Marker:
		r.marker = true
	}
	r.saved = max(r.saved, written)
}

// makeFinal gives a dead controller's provisional report the name of a record,
// for the programs that read the directory by themselves.
func (r *run) makeFinal(dir string) {
	record := layout.Record.Path(dir, r.id)
	if _, err := os.Lstat(record); errors.Is(err, fs.ErrNotExist) {
		_ = os.Rename(layout.Provisional.Path(dir, r.id), record)
	}
}

// remove deletes the run's files. The error wraps fs.ErrNotExist if another
// process was first.
func (r *run) remove(dir string) error {
	if r.log {
		_ = os.RemoveAll(layout.Log.Path(dir, r.id)) // gc finds a log that has no record.
		_ = os.RemoveAll(layout.StepLogs.Path(dir, r.id))
	}
	var err error
	for _, file := range []struct {
		kind   layout.Kind
		exists bool
	}{{layout.Marker, r.marker}, {layout.Provisional, r.provisional}, {layout.Record, r.record}} {
		if file.exists {
			err = os.Remove(file.kind.Path(dir, r.id))
		}
	}
	if err != nil {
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
