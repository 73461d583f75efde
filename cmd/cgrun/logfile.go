package main

import (
	"time"
)

// withLog calls start with the file of --log, if there is one, as the log of the run or step.
func (l *launch) withLog(start func() error) error {
	log, err := l.OpenLog()
	if err != nil {
		return l.refuse(err)
	}
	if log != nil {
		defer log.Close()
		if l.log, l.Spec.Log = log, log; l.Step != nil {
			l.Step.Log = log
		}
	}
	return start()
}

// addToLog ends the log with cgrun's own lines, so that it says why the output stops.
func (l *launch) addToLog(patience time.Duration, lines []string) {
	if l.log != nil {
		writeWithin(patience, l.log, ownLines(lines))
	}
}
