package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/pkg/report"
)

// maxHistoryBytes bounds what one user can make root read and hold. A record
// counts for at least a disk block, and an oversized one, which is not read,
// for at most a quarter of it all.
const maxHistoryBytes = 128 << 20

// histories returns, by user, the histories that the caller may read.
func (inv Inventory) histories() map[int]report.History {
	if inv.History == nil {
		return nil
	}
	all := map[int]report.History{os.Geteuid(): *inv.History}
	if os.Geteuid() != 0 {
		return all
	}
	homes, err := homes()
	inv.warn(err)
	for uid, home := range homes {
		dir := filepath.Join(home, ".local/state/cgrun/history")
		// Accounts may share a home.
		var stat unix.Stat_t
		if filepath.IsAbs(dir) && asUser(uid, func() error { return unix.Stat(dir, &stat) }) == nil && int(stat.Uid) == uid {
			all[uid] = report.History{Dir: dir}
		}
	}
	return all
}

// eachRecord visits the records of one user whose ids start with prefix.
func (inv Inventory) eachRecord(uid int, h report.History, prefix string, visit func(*report.Report)) {
	var skipped []error
	err := asUser(uid, func() error {
		ids, err := h.IDs()
		budget := int64(maxHistoryBytes)
		for _, id := range ids {
			if !strings.HasPrefix(id, prefix) {
				continue
			}
			if info, err := os.Lstat(filepath.Join(h.Dir, id+".json")); err == nil {
				budget -= max(min(info.Size(), maxHistoryBytes/4), 4<<10)
			}
			if budget < 0 {
				return fmt.Errorf("skipped the rest of %s: it holds more than %d MiB", h.Dir, maxHistoryBytes>>20)
			}
			if record, err := h.Load(id); err == nil {
				record.UID = uid
				visit(record)
			} else if !errors.Is(err, fs.ErrNotExist) {
				skipped = append(skipped, fmt.Errorf("skipped a record: %w", err))
			}
		}
		return err
	})
	for _, err := range append(skipped, err) {
		inv.warn(err)
	}
}

// finished returns the recorded runs whose ids start with prefix.
func (inv Inventory) finished(prefix string) (runs []Run) {
	for uid, h := range inv.histories() {
		runs = append(runs, inv.finishedOf(uid, h, prefix)...)
	}
	return runs
}

func (inv Inventory) finishedOf(uid int, h report.History, prefix string) (runs []Run) {
	inv.eachRecord(uid, h, prefix, func(record *report.Report) {
		r := Run{
			ID: record.ID, State: Finished, Command: record.Command, Origin: record.Origin,
			MemoryBytes: record.Usage.MemoryPeakBytes, CPUSeconds: record.Usage.CPUSeconds,
			EndedAt: record.EndedAt, Outcome: record.Outcome, Status: record.Status, history: h,
		}
		if c := record.Cleanup; c != nil {
			r.Unit, r.Backend, r.Cgroup, r.Verdict = c.Cgroup.Unit, c.Cgroup.Backend, c.Cgroup.Path, c.Verdict
		}
		runs = append(runs, r)
	})
	return runs
}

// record reads r's report. The error wraps fs.ErrNotExist if there is none.
func (r Run) record() (record *report.Report, err error) {
	if r.history.Dir == "" {
		return nil, fmt.Errorf("%s keeps no record: %w", r.ID, fs.ErrNotExist)
	}
	err = asUser(r.UID, func() error {
		if record, err = r.history.Load(r.ID); err == nil {
			record.UID = r.UID
		}
		return err
	})
	return record, err
}
