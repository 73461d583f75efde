package history

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// latestDir has up to two symbolic links for each chosen unit name. They hold the ids of
	// its latest run and of its latest success, which other runs must not crowd out of the
	// history: a nightly job would vanish from a busy host's metrics within hours.
	latestDir = ".latest"
	// maxLatest bounds those links.
	maxLatest = 400
)

// noteLatest makes r the latest run of its unit name. A failure costs only the protection.
func noteLatest(h report.History, r *report.Report) {
	dir := filepath.Join(h.Dir, latestDir)
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return
	}
	// A unit's name may be as long as a file's can be.
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(r.Unit))
	point := func(kind string) {
		partial := filepath.Join(dir, r.ID+partialSuffix)
		if os.Symlink(r.ID, partial) == nil {
			_ = os.Rename(partial, filepath.Join(dir, fmt.Sprintf("%x%s", hash.Sum64(), kind)))
		}
	}
	point(".run")
	if r.Outcome == report.Exited && r.ExitStatus() == 0 {
		point(".success")
	}
}

// latestIDs returns the ids that the newest links hold. If asked to tidy, it removes the other links.
func latestIDs(h report.History, tidy bool) map[string]bool {
	dir := filepath.Join(h.Dir, latestDir)
	entries, _ := os.ReadDir(dir)
	var links []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Type() == fs.ModeSymlink {
			links = append(links, info)
		}
	}
	slices.SortFunc(links, func(a, b fs.FileInfo) int {
		return cmp.Or(b.ModTime().Compare(a.ModTime()), cmp.Compare(a.Name(), b.Name()))
	})
	ids := map[string]bool{}
	for i, link := range links {
		if path := filepath.Join(dir, link.Name()); i < maxLatest {
			id, _ := os.Readlink(path)
			ids[id] = true
		} else if tidy {
			_ = os.Remove(path)
		}
	}
	return ids
}
