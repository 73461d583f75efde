package report

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	recordSuffix  = ".json"
	logSuffix     = ".log"
	partialSuffix = ".partial"
	// tallyName grows by a byte with each Save, so that runs which know
	// nothing of each other can share the cost of pruning.
	tallyName = ".saves"

	day = 24 * time.Hour
)

// PruneOptions adjusts History.Prune.
type PruneOptions struct {
	// Before, unless zero, takes the place of the history's own age bound.
	Before time.Time
	// DryRun removes nothing.
	DryRun bool
}

// Prune removes the records beyond the history's bounds and returns their ids.
// The log of a detached run, <id>.log, goes with its record.
func (h History) Prune(o PruneOptions) ([]string, error) {
	names, err := h.names()
	if err != nil {
		return nil, err
	}
	if o.Before.IsZero() {
		o.Before = time.Now().AddDate(0, 0, -cmp.Or(h.MaxAgeDays, 30))
	}
	type record struct {
		id    string
		saved time.Time
	}
	var records []record
	for _, name := range names {
		info, err := os.Lstat(filepath.Join(h.Dir, name))
		if err != nil {
			continue // Another process is pruning too.
		}
		if id, ok := strings.CutSuffix(name, recordSuffix); ok && CheckID(id) == nil {
			records = append(records, record{id, info.ModTime()})
		} else if strings.HasSuffix(name, partialSuffix) && time.Since(info.ModTime()) > time.Hour && !o.DryRun {
			_ = os.Remove(filepath.Join(h.Dir, name)) // Its writer was killed.
		}
	}
	slices.SortFunc(records, func(a, b record) int {
		return cmp.Or(b.saved.Compare(a.saved), cmp.Compare(a.id, b.id))
	})
	var pruned []string
	var failures []error
	for i, r := range records {
		if i < h.maxRecords() && !r.saved.Before(o.Before) {
			continue
		}
		if !o.DryRun {
			_ = os.RemoveAll(filepath.Join(h.Dir, r.id+logSuffix)) // Few runs have one.
			if err := os.Remove(filepath.Join(h.Dir, r.id+recordSuffix)); err != nil {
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

func (h History) maxRecords() int { return cmp.Or(h.MaxRecords, 1000) }

// pruneDue counts one Save. It is true once for each batch of them, and for
// the first of each day.
func (h History) pruneDue() bool {
	f, err := os.OpenFile(filepath.Join(h.Dir, tallyName), os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return true
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() >= int64(h.maxRecords()/16) || info.ModTime().Before(time.Now().Truncate(day)) {
		_ = f.Truncate(0)
		return true
	}
	_, err = f.WriteString(".")
	return err != nil
}
