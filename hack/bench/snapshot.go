package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

// snapshot counts half of what --snapshot adds to a run, since a run takes two.
func (b *bench) snapshot() error {
	for _, files := range []int{b.scaled(50_000, 50), b.scaled(500_000, 500)} {
		dir := "tree" + strconv.Itoa(files)
		if err := makeProject(dir, files); err != nil {
			return err
		}
		var peakKiB int64
		ours := func() (float64, error) {
			bare, err := timed("cgrun", "--", "true")()
			cmd, start := command("cgrun", "--quiet", "--snapshot", "--working-directory", dir, "--", "true"), time.Now()
			if err := errors.Join(err, cmd.Run()); err != nil {
				return 0, err
			}
			peakKiB = cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
			return (millisecondsSince(start) - bare) / 2, nil
		}
		// The first snapshots read the files. Those that are new enough to change unnoticed are read twice.
		for range 2 {
			if _, err := ours(); err != nil {
				return err
			}
		}
		row := fmt.Sprintf("a snapshot of %d unchanged files", files)
		if err := compare(row, "`git status`", "ms", b.scaled(5, 1), ours, timed("git", "-C", dir, "status", "--short")); err != nil {
			return err
		}
		fmt.Printf("| its peak memory | %d MiB | | | |\n", peakKiB>>10)
	}
	return nil
}

// makeProject commits that many small files, 50 to a directory, and packs the repository.
func makeProject(dir string, files int) error {
	for i := range files {
		parent := fmt.Sprintf("%s/%d/%d", dir, i/2500, i/50%50)
		if err := errors.Join(os.MkdirAll(parent, 0o755), os.WriteFile(fmt.Sprintf("%s/file%d.txt", parent, i%50), []byte(strconv.Itoa(i%5000)), 0o600)); err != nil {
			return err
		}
	}
	return command("sh", "-ec", `cd "$0"; git init -q; git add .; git -c user.name=A -c user.email=a@example.com -c gc.auto=0 commit -qm Begin; git gc -q`, dir).Run()
}
