package main

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/cgrun/cgrun/internal/inventory"
)

// statusInNoRun is the answer of "inspect --pid" for a process that no run has.
const statusInNoRun = 1

// inspectProcess says whose a process is, and then shows that run.
func inspectProcess(pid int, asJSON bool) error {
	owner, err := hostInventory("").OwnerOf(pid)
	if err != nil {
		return err
	}
	if owner.Run == nil {
		complain(fmt.Sprintf("process %d is in no run that you can see; %s", pid, describeCgroup(owner.Cgroup)))
		return exitStatus(statusInNoRun)
	}
	d, err := owner.Run.Inspect()
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(os.Stdout, struct {
			*inventory.Details
			Step int `json:"pid_in_step,omitempty"`
		}{d, owner.Step})
	}
	whose := "belongs to " + d.ID
	switch {
	case owner.CgrunsOwn:
		whose = fmt.Sprintf("is one of cgrun's own processes for %s", d.ID)
	case owner.Step > 0:
		whose = fmt.Sprintf("belongs to the step %s/%d", d.ID, owner.Step)
	}
	var s sheet
	s.add("Process", fmt.Sprintf("%d %s", pid, whose))
	return printLines(append(s, describeRun(d)...)...)
}

// describeCgroup names the service that a cgroup belongs to, if it belongs to one.
func describeCgroup(cgroup string) string {
	for dir := cgroup; len(dir) > 1; dir = path.Dir(dir) {
		if name := path.Base(dir); strings.HasSuffix(name, ".service") || strings.HasSuffix(name, ".scope") {
			return fmt.Sprintf("it belongs to %s, in the cgroup %s", name, cgroup)
		}
	}
	return "it is in the cgroup " + cmp.Or(cgroup, "/")
}
