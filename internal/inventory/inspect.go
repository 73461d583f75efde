package inventory

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cgrun/cgrun/internal/control"
	"github.com/cgrun/cgrun/internal/linux/proc"
	"github.com/cgrun/cgrun/pkg/report"
	"github.com/cgrun/cgrun/pkg/scope"
)

// maxTree bounds the processes that Details names.
const maxTree = 1000

// Details is all that can be learned of a run.
type Details struct {
	Run
	Limits report.Limits `json:"limits,omitzero"`
	Usage  report.Usage  `json:"usage,omitzero"`
	// Tasks counts threads as well as processes, as Limits.PIDs does.
	Tasks    *int64    `json:"tasks,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Tree has at most 1000 of the run's Processes, each before its children.
	Tree    []Process       `json:"tree,omitempty"`
	Ports   []Port          `json:"ports,omitempty"`
	Sandbox *report.Sandbox `json:"sandbox,omitempty"`
	Scratch string          `json:"scratch,omitempty"`
	// Steps are those that are alive.
	Steps []Run `json:"steps,omitempty"`
	// Report is set, and the rest is not, for a finished run.
	Report *report.Report `json:"report,omitempty"`
}

// Process is one member of a run.
type Process struct {
	PID    int `json:"pid"`
	Parent int `json:"parent"`
	// Depth counts its ancestors in the run.
	Depth   int    `json:"depth"`
	Command string `json:"command"`
	// State is the kernel's letter, such as "S" or "T".
	State string `json:"state"`
	// LeftGroup and LeftSession say that the process is in none of the groups or
	// sessions that the run began with, so that a signal to those would miss it.
	LeftGroup   bool `json:"left_group,omitempty"`
	LeftSession bool `json:"left_session,omitempty"`
}

// Inspect reads the run afresh.
func (r Run) Inspect() (*Details, error) {
	d := &Details{Run: r}
	if r.step != nil {
		return d, r.step.inspect(d)
	}
	if r.State == Failed {
		return d, nil
	}
	d.Steps = r.LiveSteps()
	if r.markerDir != "" || r.dir == "" && r.State == Running {
		// Without a scope there is nothing to measure.
		d.Limits, d.Deadline, d.Sandbox, d.Scratch = r.note.Limits, r.note.Deadline, r.liveSandbox(), r.note.Scratch
		return d, nil
	}
	c, err := r.open()
	if errors.Is(err, ErrEnded) {
		if d.Report, _ = r.record(); d.Report != nil {
			d.State = Finished
			return d, nil
		}
		if r.unfinished() {
			d.State = Stopping
			return d, nil
		}
	}
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if !r.Foreign {
		if payload, err := c.Child(payloadName); err == nil {
			defer payload.Close()
			c = payload
		}
	}
	d.Limits, d.Usage, d.Tasks = r.note.Limits, c.Usage(), c.CurrentPIDs()
	d.Limits.SetCeilings(c.Limits())
	d.Usage.WallSeconds = new(r.Age().Seconds())
	d.Deadline, d.Sandbox, d.Scratch = r.note.Deadline, r.liveSandbox(), r.note.Scratch
	return d, d.readProcesses(c)
}

// liveSandbox has the network as it is now, or as it began if the controller does not answer.
func (r Run) liveSandbox() *report.Sandbox {
	if r.note.Sandbox == nil || r.note.Sandbox.Network.Mode != "proxy" {
		return r.note.Sandbox
	}
	box := *r.note.Sandbox
	if client, err := r.client(); err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if reply, _ := client.Call(ctx, control.Request{Network: true}); reply.Network != nil {
			box.Network = *reply.Network
		}
	}
	return &box
}

func (d *Details) readProcesses(c *scope.Cgroup) error {
	pids, err := c.PIDs()
	d.Processes = len(pids)
	stats := map[int]proc.Stat{}
	for _, pid := range pids {
		if stat, err := proc.ReadStat(pid); err == nil {
			stats[pid] = stat
		}
	}
	d.Tree, d.Ports = d.tree(stats, d.Steps), listeningPorts(pids)
	// A PID that has left the cgroup meanwhile may have been reused, so what was read
	// under it may describe another process.
	pids, again := c.PIDs()
	left := func(pid int) bool { _, member := slices.BinarySearch(pids, pid); return !member }
	d.Tree = slices.DeleteFunc(d.Tree, func(p Process) bool { return left(p.PID) })
	d.Ports = slices.DeleteFunc(d.Ports, func(p Port) bool { return left(p.PID) })
	return cmp.Or(err, again)
}

// leaders are the PIDs that the run's groups and sessions are named after.
func (r Run) leaders() []int {
	if r.note.Leader <= 0 {
		return nil
	}
	return append([]int{r.note.Leader}, r.note.SidecarLeaders...)
}

func (r Run) tree(stats map[int]proc.Stat, steps []Run) (tree []Process) {
	children := map[int][]int{}
	for pid, stat := range stats {
		parent := stat.Parent
		if _, inside := stats[parent]; !inside {
			parent = 0
		}
		children[parent] = append(children[parent], pid)
	}
	for _, siblings := range children {
		slices.SortFunc(siblings, func(a, b int) int {
			return cmp.Or(cmp.Compare(stats[a].StartTicks, stats[b].StartTicks), cmp.Compare(a, b))
		})
	}
	groups, sessions := r.originalGroups(stats, children, steps)
	var descend func(parent, depth int)
	descend = func(parent, depth int) {
		for _, pid := range children[parent] {
			if len(tree) == maxTree {
				return
			}
			stat := stats[pid]
			tree = append(tree, Process{
				PID: pid, Parent: stat.Parent, Depth: depth, State: string(stat.State),
				LeftGroup: !slices.Contains(groups, stat.PGID), LeftSession: !slices.Contains(sessions, stat.SID),
			})
			descend(pid, depth+1)
		}
	}
	descend(0, 0)
	pids := make([]int, len(tree))
	for i, p := range tree {
		pids[i] = p.PID
	}
	for i, line := range proc.Commands(pids, commandWait) {
		tree[i].Command = line
	}
	return tree
}

// originalGroups returns the groups and sessions that the run started with.
func (r Run) originalGroups(stats map[int]proc.Stat, children map[int][]int, steps []Run) (groups, sessions []int) {
	groups, sessions = r.leaders(), r.leaders()
	if len(groups) == 0 && len(children[0]) > 0 {
		oldest := stats[children[0][0]]
		return []int{oldest.PGID}, []int{oldest.SID}
	}
	for _, step := range steps {
		groups, sessions = append(groups, step.note.Leader), append(sessions, step.note.Leader)
		// Its subreaper is the leader's parent.
		if subreaper, inside := stats[stats[step.note.Leader].Parent]; inside {
			groups, sessions = append(groups, subreaper.PGID), append(sessions, subreaper.SID)
		}
	}
	// In a sandbox the leader's parent is the init, which starts in a group of its own.
	if init, inside := stats[stats[r.note.Leader].Parent]; inside {
		groups, sessions = append(groups, init.PGID), append(sessions, init.SID)
	}
	return groups, sessions
}
