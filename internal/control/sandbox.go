package control

import (
	"reflect"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// ceilingFiles are the cgroup files that a sandbox may set for a step. Each can only take
// something away from that step. Weights and protections would take from its siblings.
var ceilingFiles = []string{"memory.max", "memory.high", "memory.swap.max", "cpu.max", "cpuset.cpus", "pids.max"}

// checkFromSandbox refuses a first request that a sandbox may not make.
func checkFromSandbox(request *Request) error {
	denied := func(field fault.Field, what string) error {
		return fault.New(report.CodePermission, field, "a sandbox cannot "+what, "")
	}
	switch {
	case request.Start != nil:
	case request.Step > 0 && (request.Wait || request.Stop != nil):
		*request = Request{Step: request.Step, Wait: request.Wait, Stop: request.Stop}
		return nil
	default:
		return denied(fault.None, "do more than start steps, and wait for and stop those")
	}
	// Reading an empty document rewrites the limits as the cgroup files that they come to.
	limits := &request.Start.Limits
	if !reflect.ValueOf(limits.Resources).IsZero() {
		if err := limits.ReadResources(strings.NewReader("{}")); err != nil {
			return fault.Tag(report.CodeInvalid, fault.Resources, err)
		}
	}
	for file := range limits.Resources.Unified {
		if !slices.Contains(ceilingFiles, file) {
			return denied(fault.Resources, "give a step any limit but a ceiling on memory, processors or processes")
		}
	}
	return nil
}
