package record

import (
	"fmt"
	"os"
	"time"

	"github.com/cgrun/cgrun/internal/fdpass"
	"github.com/cgrun/cgrun/internal/journal"
	"github.com/cgrun/cgrun/internal/scratch"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/runner/internal/protocol"
)

// Destination is where a report goes, and the scratch directory that may go
// once it is there. Any field may be zero.
type Destination struct {
	File    *File
	History *report.History
	Scratch string
}

// Export prepares the destination for the supervisor.
func (d *Destination) Export(files *protocol.Files) protocol.Destination {
	sent := protocol.Destination{History: d.History, Scratch: fdpass.String(d.Scratch)}
	if d.File != nil {
		sent.File, sent.Dir, sent.Name = files.Add(d.File.file), files.Add(d.File.dir), fdpass.String(d.File.name)
	}
	return sent
}

// Import reverses Export.
func Import(sent protocol.Destination, files *protocol.Files) Destination {
	d := Destination{History: sent.History, Scratch: string(sent.Scratch)}
	if file := files.Take(sent.File); file != nil {
		d.File = &File{file: file, dir: files.Take(sent.Dir), name: string(sent.Name)}
	}
	return d
}

// Store writes the final report and then, if its verdict is clean, removes the
// scratch directory. What fails is added to the report's warnings.
func (d *Destination) Store(r *report.Report) {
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

	stored := d.write(r, true)
	if r.Scratch == nil || r.Scratch.Kept {
		return
	}
	if stored {
		err := scratch.Remove(d.Scratch)
		if err == nil {
			return
		}
		r.Warnings = append(r.Warnings, fmt.Sprintf("cannot %v", err))
	}
	r.Scratch.Kept = true
	d.write(r, false)
}

// Draft writes a report that the controller will replace, if it ever resumes.
func (d *Destination) Draft(r *report.Report) {
	r.EndedAt = time.Now()
	d.write(r, false)
}

// write reports whether the file, if there is one, has the report. A pipe or a
// terminal cannot be rewritten, so gets it only if streams is set.
func (d *Destination) write(r *report.Report, streams bool) bool {
	var err error
	if d.File != nil && (streams || d.File.dir != nil) {
		if err = d.File.write(r); err != nil && streams {
			r.Warnings = append(r.Warnings, err.Error())
		}
	}
	// A full disk or a read-only home is no concern of the run.
	if d.History != nil {
		_ = d.History.Save(r)
	}
	return err == nil
}

// Close releases the file.
func (d *Destination) Close() {
	if d.File != nil {
		d.File.close()
	}
}
