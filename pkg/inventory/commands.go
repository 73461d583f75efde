package inventory

import (
	"time"

	"github.com/cgrun/cgrun/internal/proc"
)

// commandWait bounds the wait for one batch of command lines.
const commandWait = 2 * time.Second

// commandLines gives each process's command line, or its name once the time is
// up. The reading needs a lock on the process's memory, which one that is stuck
// in the kernel may hold for ever.
func commandLines(pids []int) []string {
	read := make(chan string, len(pids))
	go func() {
		for _, pid := range pids {
			read <- proc.Command(pid)
		}
	}()
	late := time.After(commandWait)
	lines := make([]string, 0, len(pids))
	for len(lines) < len(pids) {
		select {
		case line := <-read:
			lines = append(lines, line)
		case <-late:
			for _, pid := range pids[len(lines):] {
				lines = append(lines, proc.Name(pid))
			}
		}
	}
	return lines
}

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
	for i, line := range commandLines(pids) {
		foreign[i].Command = []string{line}
	}
}
