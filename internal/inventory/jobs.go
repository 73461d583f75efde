package inventory

import (
	"cmp"
	"os"
	"slices"
	"time"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/report"
)

// A Job is what the history says of one user's runs under one chosen unit name.
type Job struct {
	// Last is the latest run that has finished.
	Last Run
	// LastSuccess is when a run last ended by itself with the status 0, or zero if
	// none is recorded.
	LastSuccess time.Time
}

// Jobs sums up the finished runs whose unit names were chosen. The job that started
// last comes first.
func Jobs(runs []Run) (jobs []Job) {
	type name struct {
		uid  int
		unit string
	}
	byName := map[name][]Run{}
	for _, r := range runs {
		if _, byDefault := idOfUnit(r.Unit); r.State == Finished && r.Unit != "" && !byDefault {
			byName[name{r.UID, r.Unit}] = append(byName[name{r.UID, r.Unit}], r)
		}
	}
	g := grammar{caller: os.Geteuid(), boot: live.BootID()}
	for _, past := range byName {
		job := Job{Last: g.current(past)[0]}
		if success := g.last(past, func(r Run) bool { return r.Outcome == report.Exited && !r.failed() }, Run.end); success != nil {
			job.LastSuccess = success.EndedAt
		}
		jobs = append(jobs, job)
	}
	slices.SortFunc(jobs, func(a, b Job) int {
		return cmp.Or(b.Last.StartedAt.Compare(a.Last.StartedAt), cmp.Compare(a.Last.Unit, b.Last.Unit))
	})
	return jobs
}

// failed reports whether the run is over or abandoned, without the status 0.
func (r Run) failed() bool {
	return r.State == Abandoned || r.State == Failed || r.State == Finished && (r.ExitStatus == nil || *r.ExitStatus != 0)
}
