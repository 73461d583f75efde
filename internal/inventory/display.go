package inventory

import (
	"time"

	"github.com/cgrun/cgrun/internal/linux/proc"
)

// commandWait bounds the wait for one batch of command lines.
const commandWait = 2 * time.Second

// complete adds what is only for show, which a search does not wait for.
func complete(runs []Run) {
	users := userNames{}
	var pids []int
	var foreign []*Run
	for i := range runs {
		r := &runs[i]
		r.User = users.name(r.UID)
		if r.eldest != 0 {
			pids, foreign = append(pids, r.eldest), append(foreign, r)
		} else if r.Command == nil {
			r.Command = []string{}
		}
	}
	for i, line := range proc.Commands(pids, commandWait) {
		foreign[i].Command = []string{line}
	}
}
