package record

import (
	"io"
	"math"

	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/wire"
	"github.com/cgrun/cgrun/pkg/report"
)

// NeedsStandby reports whether the controller's death could leave an empty file, or
// a scratch directory that no report names.
func (d *Destination) NeedsStandby() bool {
	return d.File != nil && d.File.regular || d.Scratch != ""
}

// ForStandby returns the part of d that a standby gets. From now on, a provisional
// Store to d or to a copy of it also hands its report over to that standby.
func (d *Destination) ForStandby() (part Destination, err error) {
	d.handover, err = reexec.MemoryFile("provisional")
	part = *d
	part.unit.File = nil
	// A second report would not replace the first in a pipe or on a terminal.
	if part.File != nil && !part.File.regular {
		part.File = nil
	}
	return part, err
}

func (d *Destination) handOver(r *report.Report) {
	if d.handover == nil {
		return
	}
	if data, err := wire.Encode(r); err == nil {
		_, _ = d.handover.Write(data)
	}
}

// HandedOver returns the last provisional report, or nil. The supervisor that wrote
// it may be another user's, so it must not decide what is written or removed.
func (d *Destination) HandedOver() *report.Report {
	if d.handover == nil {
		return nil
	}
	data, _ := io.ReadAll(io.NewSectionReader(d.handover, 0, math.MaxInt64))
	return wire.DecodeLast[*report.Report](data)
}
