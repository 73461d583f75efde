package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// addCache gives each working directory a cache of its own. A build cache is
// code that the next run executes, which may be a run with a wider view.
func (l *layout) addCache() error {
	if !l.policy.Cache || l.view[l.home.path].kind != tmpfs || l.home.path == spareHome {
		return nil
	}
	project := l.dir.path
	// Paths of one depth never lie within each other, so neither do their caches.
	depth := strconv.Itoa(strings.Count(strings.TrimSuffix(project, "/"), "/"))
	p, err := locate(filepath.Join(l.home.path, ".cache/cgrun/sandbox", depth, project))
	if err != nil {
		return refuse(fmt.Sprintf("--cache: %v", err), "")
	}
	if path, ok := l.untrustedLink(p); ok {
		return refuse(fmt.Sprintf("--cache: the link %s is in a directory that a sandbox may write", path), "remove the link")
	}
	l.cache = p.path
	l.view.add(entry{kind: writable, path: filepath.Join(l.home.path, ".cache"), source: p.path, grows: true, expected: true})
	return nil
}

func (l *layout) makeCache() error {
	if l.cache == "" {
		return nil
	}
	if err := os.MkdirAll(l.cache, 0o700); err != nil {
		return refuse(fmt.Sprintf("--cache: %v", err), "run with --cache=false")
	}
	return nil
}
