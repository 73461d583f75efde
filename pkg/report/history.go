package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/runid"
)

// maxRecordBytes bounds what a reader takes from one record. It holds the
// largest argv that Linux accepts by default.
const maxRecordBytes = 16 << 20

// History is a directory of the reports of finished runs, without their
// captured text: one file for each, named <id>.json. Any number of processes
// may use it at once. Runs keep it to about 1000 records and 30 days. A record is
// final: a run has none for as long as its outcome may still change.
//
// Whoever owns the directory can write anything there, so a record is
// something to show and never grounds for a signal or a deletion.
type History struct {
	Dir string
}

// DefaultHistory returns the history that the cgrun command uses:
// /var/lib/cgrun/history for root, and cgrun/history under $XDG_STATE_HOME or
// ~/.local/state for anyone else. It is nil for a user without a home.
func DefaultHistory() *History {
	if dir := layout.OwnHistory(); dir != "" {
		return &History{Dir: dir}
	}
	return nil
}

// IDs returns the ids that have a record, sorted.
func (h History) IDs() ([]string, error) { return layout.FinalIDs(h.Dir) }

// Load returns one record. The error wraps fs.ErrNotExist if there is none.
func (h History) Load(id string) (*Report, error) {
	if err := runid.Check(id); err != nil {
		return nil, err
	}
	f, err := layout.OpenFinal(h.Dir, id)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	r, err := readRecord(f, id)
	if err != nil {
		return nil, fmt.Errorf("damaged record %s: %w", f.Name(), err)
	}
	return r, nil
}

func readRecord(f *os.File, id string) (*Report, error) {
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("not a regular file")
	case info.Size() > maxRecordBytes:
		return nil, fmt.Errorf("larger than %d MiB", maxRecordBytes>>20)
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, err
	}
	var r Report
	switch err := json.Unmarshal(data, &r); {
	case err != nil:
		return nil, err
	case r.Schema != Schema:
		return nil, fmt.Errorf("format version %d, where this cgrun reads %d", r.Schema, Schema)
	case r.ID != id:
		return nil, errors.New("it describes another run")
	}
	return &r, nil
}
