package inventory

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/state/layout"
)

// removeDeadSockets removes the sockets of runs whose own processes were killed.
func (g *collection) removeDeadSockets() {
	if g.DryRun {
		return
	}
	for uid, dirs := range layout.RuntimeDirs() {
		g.warn(asUser(uid, func() error {
			for _, dir := range dirs {
				removeDeadSocketsIn(dir)
			}
			return nil
		}))
	}
}

func removeDeadSocketsIn(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Type() != fs.ModeSocket || !strings.HasSuffix(entry.Name(), layout.SocketSuffix) {
			continue
		}
		// A starting run's socket exists for a moment before it takes connections.
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > startWait {
			control.RemoveIfStale(filepath.Join(dir, entry.Name()))
		}
	}
}
