// Package history writes, visits and prunes the records of a [report.History].
package history

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/internal/state/runid"
	"github.com/cgrun/cgrun/pkg/report"
)

// partialSuffix ends the name of a file that is still being written.
const partialSuffix = ".partial"

// Save stores r, without its captured text, as the run's final record. A reader
// sees the whole record or none. Nothing is synced, so a power cut may leave a
// record that readers report as damaged.
func Save(h report.History, r *report.Report) error {
	if err := save(h, r, layout.Record); err != nil {
		return fmt.Errorf("record the run in %s: %w", h.Dir, err)
	}
	_ = unix.Unlink(layout.Provisional.Path(h.Dir, r.ID))
	if r.Unit != "" {
		noteLatest(h, r)
	}
	if pruneDue(h) {
		// The record is stored. What cannot be pruned now is tried again.
		_, _ = Prune(h, PruneOptions{})
	}
	return nil
}

// SaveProvisional stores a report that Save is expected to replace. The run's
// marker must be held, since readers take the report for final once it is not.
func SaveProvisional(h report.History, r *report.Report) error {
	return save(h, r, layout.Provisional)
}

func save(h report.History, r *report.Report, kind layout.Kind) error {
	if err := runid.Check(r.ID); err != nil {
		return err
	}
	data, err := json.Marshal(WithoutText(*r))
	if err != nil {
		return err
	}
	f, err := os.CreateTemp(h.Dir, r.ID+".*"+partialSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(h.Dir, 0o700); err == nil {
			f, err = os.CreateTemp(h.Dir, r.ID+".*"+partialSuffix)
		}
	}
	if err != nil {
		return err
	}
	_, err = f.Write(append(data, '\n'))
	if err = cmp.Or(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), kind.Path(h.Dir, r.ID))
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// WithoutText returns a copy of r that only counts its captured output.
func WithoutText(r report.Report) *report.Report {
	r.Streams = onlyCounts(r.Streams)
	r.Sidecars = slices.Clone(r.Sidecars)
	for i := range r.Sidecars {
		r.Sidecars[i].Streams, r.Sidecars[i].LastLines = onlyCounts(r.Sidecars[i].Streams), nil
	}
	return &r
}

func onlyCounts(s report.Streams) report.Streams {
	for _, out := range []**report.Output{&s.Stdout, &s.Stderr} {
		if *out != nil {
			*out = &report.Output{Bytes: (*out).Bytes, OmittedBytes: (*out).Bytes}
		}
	}
	return s
}
