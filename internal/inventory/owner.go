package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/cgrun/cgrun/internal/state/live"
)

// Owner says whose a process was, at one moment. It is for showing: a process's number
// may be another's by now, so nothing must be signalled because of it.
type Owner struct {
	// Cgroup is the process's own.
	Cgroup string
	// Run is the innermost run or foreign scope that has the process, or nil.
	Run *Run
	// Step is the number of the innermost step of that run to have it, or 0.
	Step int
	// CgrunsOwn means that the process serves the run, as its supervisor does, and is no part of the command.
	CgrunsOwn bool
}

// OwnerOf finds the run that a process is in. It goes by the process's cgroup, which
// neither a new session nor a new parent changes.
func (inv Inventory) OwnerOf(pid int) (owner Owner, err error) {
	if owner.Cgroup, err = cgroupOf(pid); err != nil {
		return owner, err
	}
	runs, err := inv.List(Include{Foreign: true})
	for i, r := range runs {
		below, inside := strings.CutPrefix(owner.Cgroup+"/", r.Cgroup+"/")
		if r.Detached && unitOf(path.Base(owner.Cgroup)) == live.ControllerUnit(r.ID) {
			return Owner{Cgroup: owner.Cgroup, Run: &runs[i], CgrunsOwn: true}, err
		}
		if r.dir == "" || !inside || owner.Run != nil && len(owner.Run.Cgroup) > len(r.Cgroup) {
			continue
		}
		if owner = (Owner{Cgroup: owner.Cgroup, Run: &runs[i]}); !r.Foreign {
			owner.Step, owner.CgrunsOwn = innermostStep(below), below == supervisorName+"/"
		}
	}
	return owner, err
}

func cgroupOf(pid int) (string, error) {
	memberships, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup")
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no process %d", pid)
	}
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(memberships)) {
		if cgroup, unified := strings.CutPrefix(line, "0::"); unified {
			return strings.TrimSuffix(cgroup, "\n"), nil
		}
	}
	return "", fmt.Errorf("process %d is in no cgroup of version 2", pid)
}

// innermostStep reads a path within a scope, such as "payload/step-1/step-4/command/".
func innermostStep(within string) (step int) {
	for name := range strings.SplitSeq(strings.TrimPrefix(within, payloadName+"/"), "/") {
		number, isStep := stepOfCgroup(name)
		if !isStep {
			break
		}
		step = number
	}
	return step
}
