package runlog

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cgrun/cgrun/pkg/report"
)

// lossName is the name of the empty file that holds a loss.
const lossName = "lost-%d-%d"

// loss counts the bytes of output that the disk has refused.
type loss struct {
	total int64
	// unmarked counts the latest of them, for which the log has no line yet.
	unmarked int64
}

func (l loss) path(dir string) string {
	return filepath.Join(dir, fmt.Sprintf(lossName, l.total, l.unmarked))
}

func (l loss) line() []byte {
	return fmt.Appendf(nil, "\n[cgrun: %d bytes could not be written]\n", l.unmarked)
}

func readLoss(dir string) loss {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		var l loss
		if _, err := fmt.Sscanf(entry.Name(), lossName, &l.total, &l.unmarked); err == nil {
			return l
		}
	}
	return loss{}
}

// Lost returns how many bytes of a run's output could not be written to its log.
func Lost(h report.History, id string) int64 {
	dir, err := path(h, id)
	if err != nil {
		return 0
	}
	return readLoss(dir).total
}

// Finish follows the last CopyTo. If the log ends where the disk was full, it
// writes the line that the writer had no room for.
func (r *Reader) Finish(w io.Writer) (err error) {
	if l := readLoss(r.dir); l.unmarked > 0 {
		_, err = w.Write(l.line())
	}
	return err
}
