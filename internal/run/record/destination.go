package record

import (
	"fmt"
	"os"
	"time"

	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/internal/state/journal"
	"github.com/cgrun/cgrun/internal/state/scratch"
	"github.com/cgrun/cgrun/pkg/report"
)

// UnattendedTime bounds a Store for which nobody is waiting.
const UnattendedTime = time.Minute

// Destination is where a report goes, and the scratch directory that may go
// once it is there. Any field may be zero.
type Destination struct {
	File    *File
	History *report.History
	Scratch string
}

// Rewritable is d without a file that is a pipe or a terminal, where a second
// report would not replace the first.
func (d Destination) Rewritable() Destination {
	if d.File != nil && !d.File.regular {
		d.File = nil
	}
	return d
}

// Export prepares the destination for another process.
func (d *Destination) Export(files *protocol.Files) protocol.Destination {
	sent := protocol.Destination{History: d.History, Scratch: d.Scratch}
	if d.File != nil {
		sent.File, sent.Path = files.Add(d.File.file), d.File.path
		sent.Regular, sent.Made = d.File.regular, d.File.made
	}
	return sent
}

// Import reverses Export.
func Import(sent protocol.Destination, files *protocol.Files) Destination {
	d := Destination{History: sent.History, Scratch: sent.Scratch}
	if file := files.Take(sent.File); file != nil {
		d.File = &File{file: file, regular: sent.Regular, made: sent.Made, path: sent.Path}
	}
	return d
}

// Store writes the final report and then, if its verdict is clean, removes the
// scratch directory. What fails, or is not done by the deadline, is added to the
// report's warnings.
func (d *Destination) Store(r *report.Report, deadline time.Time) {
	remove := r.Cleanup != nil && r.Cleanup.Verdict == report.Clean
	if r.Cleanup == nil && d.Scratch != "" {
		// Nothing ran, so the directory is empty, if it was made at all.
		_ = os.Remove(d.Scratch)
		r.Scratch = nil
	}
	if r.Scratch != nil {
		r.Scratch.Kept = !remove || d.Scratch == ""
	}
	r.EndedAt = time.Now()
	defer journal.Send(r)

	stored := d.write(r, deadline)
	if r.Scratch == nil || r.Scratch.Kept {
		return
	}
	if stored {
		err := scratch.RemoveBy(deadline, d.Scratch)
		if err == nil {
			return
		}
		r.Warnings = append(r.Warnings, fmt.Sprintf("cannot %v", err))
	}
	r.Scratch.Kept = true
	d.write(r, time.Time{})
}

// Draft writes a report that the controller will replace, if it ever resumes.
func (d *Destination) Draft(r *report.Report) {
	r.EndedAt = time.Now()
	d.write(r, time.Time{})
}

// write reports whether the file, if there is one, has the report. A pipe or a
// terminal cannot be rewritten, so gets only the one write that has a deadline.
func (d *Destination) write(r *report.Report, deadline time.Time) bool {
	var err error
	if final := !deadline.IsZero(); d.File != nil && (final || d.File.regular) {
		if err = d.File.write(r, deadline); err != nil && final {
			r.Warnings = append(r.Warnings, err.Error())
		}
	}
	// A full disk or a read-only home is no concern of the run.
	if d.History != nil {
		_ = history.Save(*d.History, r)
	}
	return err == nil
}

// Close releases the file.
func (d *Destination) Close() {
	if d.File != nil {
		_ = d.File.file.Close()
	}
}
