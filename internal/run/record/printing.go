package record

import (
	"context"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/pkg/report"
)

// Printing is for a program that prints a run's captured output after the run has
// ended, and fails if it cannot. The record of a successful run stays provisional
// until Done, so that the history never says success where the program did not.
// The report's file holds that output itself, and does not wait.
type Printing struct {
	// destination has only the history and the marker. report is nil unless Store
	// has held a record back.
	destination Destination
	report      *report.Report
}

type printingKey struct{}

// Attach returns the context in which to start the run.
func (p *Printing) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, printingKey{}, p)
}

// PrintingIn returns the Printing that is attached to ctx, or nil.
func PrintingIn(ctx context.Context) *Printing {
	p, _ := ctx.Value(printingKey{}).(*Printing)
	return p
}

// hold stores the record that r is to have if this process dies while it prints.
func (p *Printing) hold(h report.History, r *report.Report) error {
	p.destination.History, p.report = &h, history.WithoutText(*r)
	unprinted := *p.report
	unprinted.Error = fault.New(report.CodeStreamFailed, fault.None, undelivered, "")
	return history.SaveProvisional(h, &unprinted)
}

// Done stores the final record. lost is why output could not be printed, if so, and
// late says that the cause was a limit on time.
func (p *Printing) Done(lost error, late bool) {
	r, d := p.report, &p.destination
	if r == nil {
		return
	}
	if lost != nil {
		r.Error = fault.New(report.CodeStreamFailed, fault.None, "cannot print the output: "+lost.Error(), "")
	}
	if late {
		r.Outcome = report.Timeout
	}
	d.endMarker(d.save(r))
	d.Close()
}
