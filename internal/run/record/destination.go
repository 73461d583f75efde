package record

import (
	"os"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/run/protocol"
	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
)

// Destination is where a run's report goes, and all else that a process needs to
// store it. It is the same in the controller, the supervisor and the standby. Any
// field may be zero.
type Destination struct {
	File    *File
	History *report.History
	// Scratch is the directory to remove once a clean verdict is stored.
	Scratch string
	// ControlSocket is the path of the run's control socket, which a lost controller leaves behind.
	ControlSocket string
	// Names says what the caller's users call the fields of a Spec.
	Names fault.Names
	// Relayed says that output passes through the controller, and is lost with it.
	Relayed bool
	// Logged says that the output may go to a log in History.
	Logged bool
	// Printing is set only in the controller, if its program has output to print afterwards.
	Printing *Printing

	marker live.Marker
	unit   live.UnitLock
	// unitErr is why the file of locks on unit names could not be opened.
	unitErr error
	// handover is a file in memory, in which a provisional report waits for the standby.
	handover *os.File
}

// Export prepares the destination for another process.
func (d *Destination) Export(files *protocol.Files) protocol.Destination {
	sent := protocol.Destination{
		History: d.History, Scratch: d.Scratch, Names: d.Names, Relayed: d.Relayed, Logged: d.Logged, ControlSocket: d.ControlSocket,
		Marker: files.Add(d.marker.File), MarkerPath: d.marker.Path, UnitLock: files.Add(d.unit.File), Handover: files.Add(d.handover),
	}
	if d.File != nil {
		sent.File, sent.Path = files.Add(d.File.file), d.File.path
		sent.Regular, sent.Made = d.File.regular, d.File.made
	}
	return sent
}

// Import reverses Export.
func Import(sent protocol.Destination, files *protocol.Files) Destination {
	d := Destination{
		History: sent.History, Scratch: sent.Scratch, Names: sent.Names, Relayed: sent.Relayed, Logged: sent.Logged, ControlSocket: sent.ControlSocket,
		marker: live.Marker{File: files.Take(sent.Marker), Path: sent.MarkerPath},
		unit:   live.UnitLock{File: files.Take(sent.UnitLock)}, handover: files.Take(sent.Handover),
	}
	if file := files.Take(sent.File); file != nil {
		d.File = &File{file: file, regular: sent.Regular, made: sent.Made, path: sent.Path}
	}
	return d
}

// Close releases this process's descriptors.
func (d *Destination) Close() {
	if d.File != nil {
		_ = d.File.file.Close()
	}
	_, _, _ = d.marker.File.Close(), d.unit.File.Close(), d.handover.Close()
}
