package inventory

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/sandbox/gitreview"
	"github.com/cgrun/cgrun/internal/state/layout"
)

// cleanRuntimeDirs removes what runs have left there because their own processes were killed:
// control sockets, and a sandbox's copies of git's files.
func (g *collection) cleanRuntimeDirs() {
	if g.DryRun {
		return
	}
	for uid, dirs := range layout.RuntimeDirs() {
		g.warn(asUser(uid, func() (err error) {
			for _, dir := range dirs {
				err = errors.Join(err, cleanRuntimeDir(dir))
			}
			return err
		}))
	}
}

func cleanRuntimeDir(dir string) (errs error) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		// What a starting run makes here looks unused for a moment.
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()) <= startWait {
			continue
		}
		switch path := filepath.Join(dir, entry.Name()); {
		case entry.Type() == fs.ModeSocket && strings.HasSuffix(entry.Name(), layout.SocketSuffix):
			control.RemoveIfStale(path)
		case entry.IsDir() && strings.HasPrefix(entry.Name(), layout.GitCopiesPrefix):
			errs = errors.Join(errs, gitreview.RemoveIfUnused(path))
		}
	}
	return errs
}
