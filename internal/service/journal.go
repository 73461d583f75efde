package service

import (
	"fmt"
	"os"

	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/text"
)

// IsJournal reports whether a file is the stream that the manager connected to the journal.
func IsJournal(file *os.File) bool {
	var stat unix.Stat_t
	return unix.Fstat(int(file.Fd()), &stat) == nil && os.Getenv("JOURNAL_STREAM") == fmt.Sprint(stat.Dev, ":", stat.Ino)
}

// LogWarnings writes warnings to the service's journal, and does not wait for it.
func LogWarnings(names fault.Names, warnings []string) {
	go func() {
		for _, warning := range warnings {
			_ = journal.Send("cgrun: warning: "+text.Line(names.Rename(warning)), journal.PriWarning, nil)
		}
	}()
}
