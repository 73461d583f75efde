// Package layout says where cgrun keeps the files of runs, and what they are
// called. A history is a directory in which each run may have these:
//
//	ID.live         the marker, which is locked until the final record is stored
//	ID.provisional  the report so far, in case the run's controller dies
//	ID.json         the final record
//	ID.log/         the output of a detached run
//	ID.steps/       N.log/ for each step whose output had no other reader
//
// The package imports nothing of cgrun's but runid, so that pkg/report can use it.
package layout

import (
	"path/filepath"
	"strings"

	"github.com/cgrun/cgrun/internal/state/runid"
)

// Kind is one of a run's files. Its value follows the id in the file's name.
type Kind string

// The kinds of file.
const (
	Marker      Kind = ".live"
	Provisional Kind = ".provisional"
	Record      Kind = ".json"
	Log         Kind = ".log"
	StepLogs    Kind = ".steps"
)

// Path returns the path of a run's file. The id must have passed runid.Check.
func (k Kind) Path(dir, id string) string { return filepath.Join(dir, id+string(k)) }

// Parse returns the run and the kind of file that a name in a history stands
// for. The kind is empty for any other name.
func Parse(name string) (id string, kind Kind) {
	kind = Kind(filepath.Ext(name))
	id = strings.TrimSuffix(name, string(kind))
	if (kind == Record || kind == Log || kind == StepLogs || kind == Marker || kind == Provisional) && runid.Check(id) == nil {
		return id, kind
	}
	return "", ""
}

// OwnHistory returns the caller's history, or "" for a user without a home.
func OwnHistory() string { return historyIn(Caller().State()) }

// HistoryIn returns the default history of the user with that home directory,
// or "" if home is not an absolute path.
func HistoryIn(home string) string { return historyIn(Owner{UID: -1, Home: home}.State()) }

func historyIn(state string) string {
	if state == "" {
		return ""
	}
	return filepath.Join(state, "history")
}
