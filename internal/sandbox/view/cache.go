package view

import (
	"fmt"
	"path/filepath"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// addCache gives each working directory a cache of its own. A build cache holds
// code that later runs execute, so a shared one would let one project attack another.
func (b *Builder) addCache() error {
	if !b.policy.Cache || b.View[b.Home.Path].Kind != Tmpfs || b.Home.Path == FallbackHome {
		return nil
	}
	p, err := b.Files.Resolve(b.owner().ProjectCache(b.Dir.Path))
	if err != nil {
		return fault.New(report.CodeFailed, fault.Cache, fmt.Sprintf("%s: %v", fault.Cache, err), "")
	}
	if path, ok := b.UntrustedSymlink(p); ok {
		return fault.New(report.CodeUnsafe, fault.Cache,
			fmt.Sprintf("%s: the link %s is in a directory that a sandbox may write", fault.Cache, path), "remove the link")
	}
	b.require(p, fault.Cache)
	b.View.Add(Entry{Kind: Writable, Path: filepath.Join(b.Home.Path, ".cache"), Source: p.Path, AllowsMountPoints: true, CreatedLater: true})
	return nil
}
