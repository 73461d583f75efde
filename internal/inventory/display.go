package inventory

import (
	"time"

	"github.com/cgrun/cgrun/internal/linux/proc"
)

// commandWait bounds the wait for one batch of command lines.
const commandWait = 2 * time.Second

// addDisplayFields adds the users' names and the foreign scopes' command lines.
// They can be slow to read, so they are read only for the runs that are returned.
func addDisplayFields(runs []Run) {
	users := userNames{}
	var pids []int
	var foreign []*Run
	for i := range runs {
		r := &runs[i]
		r.User = users.name(r.UID)
		if r.oldestPID != 0 {
			pids, foreign = append(pids, r.oldestPID), append(foreign, r)
		} else if r.Command == nil {
			r.Command = []string{}
		}
	}
	for i, line := range proc.Commands(pids, commandWait) {
		foreign[i].Command = []string{line}
	}
}
