package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/snapshot"
)

// withProgress is withSnapshotProgress for a run that takes snapshots, and is not to be quiet.
func (l *launch) withProgress(ctx context.Context) context.Context {
	if !l.Spec.Snapshot || l.Quiet {
		return ctx
	}
	return withSnapshotProgress(ctx)
}

// withSnapshotProgress returns a context in which a snapshot that takes more than a second
// says so on stderr. A terminal gets one line that is redrawn and then erased. Anything else
// gets a line every ten seconds.
func withSnapshotProgress(ctx context.Context) context.Context {
	var mu sync.Mutex
	var next time.Time
	var drawn bool
	return snapshot.WithProgress(ctx, func(p snapshot.Progress) {
		const eraseLine = "\r\x1b[K"
		// A snapshot that was given up may still be writing, to a stderr that is blocked.
		if !mu.TryLock() {
			return
		}
		defer mu.Unlock()
		switch now := time.Now(); {
		case p.Over:
			if drawn {
				writeWithin(lastWait, os.Stderr, eraseLine)
			}
			next, drawn = time.Time{}, false
		case next.IsZero():
			next = now.Add(time.Second)
		case now.Before(next):
		case term.IsTerminal(int(os.Stderr.Fd())):
			writeWithin(lastWait, os.Stderr, eraseLine+"cgrun: "+describeProgress(p))
			next, drawn = now.Add(200*time.Millisecond), true
		default:
			say(lastWait, describeProgress(p))
			next = now.Add(10 * time.Second)
		}
	})
}

func describeProgress(p snapshot.Progress) string {
	if p.FilesDone == 0 && p.BytesDone == 0 {
		return fmt.Sprintf("taking a snapshot: %d files to read", p.Files)
	}
	return fmt.Sprintf("taking a snapshot: %d of %d files, %s of %s", p.FilesDone, p.Files, units.RoughSize(p.BytesDone), units.RoughSize(p.Bytes))
}
