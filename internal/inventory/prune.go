package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/runlog"
	"github.com/cgrun/cgrun/internal/state/scratch"
	"github.com/cgrun/cgrun/internal/state/snapstore"
	"github.com/cgrun/cgrun/pkg/report"
)

// keptFor is how long scratch, and a log without a record, stay by default.
const keptFor = 7 * 24 * time.Hour

// pruneFiles removes what runs that have ended left on disk.
func (g *collection) pruneFiles(ctx context.Context, runs []Run) {
	if g.History == nil {
		return
	}
	before := cmp.Or(g.Before, time.Now().Add(-keptFor))
	// spared holds the ids whose scratch is in use, or is named in a record. Such a
	// directory is not judged by its own age.
	spared := map[string]bool{}
	for _, r := range runs {
		spared[r.ID] = spared[r.ID] || !r.gone()
	}
	for uid, h := range g.histories() {
		var kept []string
		g.eachRecord(uid, h, "", func(record *report.Report) {
			s := record.Scratch
			if s == nil || spared[record.ID] {
				return
			}
			spared[record.ID] = true
			if record.EndedAt.Before(before) && scratch.IsOf(s.Path, record.ID) {
				kept = append(kept, s.Path)
			}
		})
		for _, path := range kept {
			g.removeScratch(uid, path)
		}
		g.pruneHistory(uid, h, before)
		g.pruneSnapshots(ctx, uid, layout.SnapshotsBeside(h.Dir))
	}
	g.pruneUnrecordedScratch(spared, before)
}

func (g *collection) pruneHistory(uid int, h report.History, logsBefore time.Time) {
	g.warn(asUser(uid, func() error {
		ids, err := history.Prune(h, history.PruneOptions{Before: g.Before, DryRun: g.DryRun})
		for _, id := range ids {
			g.add(Removal{Kind: OldRecord, Name: id, UID: uid})
		}
		for _, path := range runlog.Orphans(h, logsBefore) {
			g.remove(Removal{Kind: OldLog, Name: path, UID: uid}, func() error { return scratch.Remove(path) })
		}
		return err
	}))
}

func (g *collection) pruneSnapshots(ctx context.Context, uid int, store string) {
	g.warn(asUser(uid, func() error {
		ids, err := snapstore.Prune(ctx, store, snapstore.PruneOptions{Before: g.Before, DryRun: g.DryRun})
		for _, id := range ids {
			g.add(Removal{Kind: OldSnapshot, Name: id, UID: uid})
		}
		if errors.Is(err, snapstore.ErrInUse) {
			return fmt.Errorf("%s was not pruned, because a snapshot is being taken or read", store)
		}
		return err
	}))
}

// pruneUnrecordedScratch finds the scratch of runs whose records were pruned
// or never kept.
func (g *collection) pruneUnrecordedScratch(spared map[string]bool, before time.Time) {
	if g.Root != "" {
		return // The runs elsewhere were not looked for.
	}
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		path := filepath.Join(os.TempDir(), entry.Name())
		var stat unix.Stat_t
		// Only its name and its mode tell it from somebody's own directory.
		id, ok := scratch.IDOf(entry.Name())
		if !ok || spared[id] || unix.Lstat(path, &stat) != nil || stat.Mode&0o077 != 0 {
			continue
		}
		changed := time.Unix(stat.Mtim.Unix())
		if uid := os.Geteuid(); (uid == 0 || uid == int(stat.Uid)) && changed.Before(before) && time.Since(changed) > startWait {
			g.removeScratch(int(stat.Uid), path)
		}
	}
}

// removeScratch removes a directory as uid, unless a controller holds it.
func (g *collection) removeScratch(uid int, path string) {
	g.warn(asUser(uid, func() error {
		dir, err := os.OpenFile(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err == nil {
			defer dir.Close()
			err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		}
		// A command may have taken the permissions off its own scratch.
		if err == nil || errors.Is(err, unix.EACCES) {
			g.remove(Removal{Kind: KeptScratch, Name: path, UID: uid}, func() error { return scratch.Remove(path) })
		}
		return nil
	}))
}
