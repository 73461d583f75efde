package controller

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/scope"
)

// Check refuses what Start would refuse before it launches anything, and says where
// the run would be placed: nowhere, if the cgroup layer would be waived.
func Check(spec *Spec) (scope.Placement, error) {
	c := newController(spec)
	defer c.close()
	_, noSnapshot := prepareSnapshots(context.Background(), spec)
	if err := cmp.Or(spec.checkReportPath(), c.resolve(spec.placeBeforeSandbox()), spec.checkDirectory(), noSnapshot); err != nil || c.tree.placement == nil {
		return scope.Placement{}, spec.Names.RenameError(err)
	}
	return *c.tree.placement, nil
}

// checkReportPath stands in for opening the report's file, which would empty it.
func (s *Spec) checkReportPath() error {
	if s.ReportFile == "" {
		return nil
	}
	dir, _ := filepath.Split(s.ReportFile)
	err := missingDirectory(dir)
	if info, statErr := os.Lstat(s.ReportFile); statErr == nil && info.IsDir() {
		err = syscall.EISDIR
	}
	if err != nil {
		return fault.Invalid(fault.ReportFile, "cannot write the report to %q: %w", s.ReportFile, err)
	}
	return nil
}

// checkDirectory stands in for entering the working directory, which the command's
// own process does. A sandbox checks its own.
func (s *Spec) checkDirectory() error {
	if err := missingDirectory(s.main().Dir); err != nil && s.Sandbox == nil {
		return fault.Invalid(fault.Dir, "cannot enter the working directory %q: %w", s.main().Dir, err)
	}
	return nil
}

// missingDirectory returns an errno if there is no such directory. It does not
// judge permissions, since the run may be another user's.
func missingDirectory(dir string) error {
	if dir == "" {
		return nil
	}
	_, err := os.Stat(dir + "/")
	if errno, _ := errors.AsType[syscall.Errno](err); errno == syscall.ENOENT || errno == syscall.ENOTDIR {
		return errno
	}
	return nil
}
