package history

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/cgrun/cgrun/internal/state/layout"
	"github.com/cgrun/cgrun/pkg/report"
)

// maxBytes bounds what one user can make root read and hold. A record counts for
// at least a disk block. An oversized one is not read, and counts for a quarter
// of the bound.
const maxBytes = 128 << 20

// Each visits the final records whose ids start with prefix. It returns an error
// for each thing that it had to skip.
func Each(h report.History, prefix string, visit func(*report.Report)) (skipped []error) {
	ids, err := h.IDs()
	if err != nil {
		skipped = append(skipped, err)
	}
	budget := int64(maxBytes)
	for _, id := range ids {
		if !strings.HasPrefix(id, prefix) {
			continue
		}
		info, err := os.Lstat(layout.Record.Path(h.Dir, id))
		if err != nil {
			info, err = os.Lstat(layout.Provisional.Path(h.Dir, id))
		}
		if err == nil {
			budget -= max(min(info.Size(), maxBytes/4), 4<<10)
		}
		if budget < 0 {
			return append(skipped, fmt.Errorf("skipped the rest of %s: it holds more than %d MiB", h.Dir, maxBytes>>20))
		}
		if record, err := h.Load(id); err == nil {
			visit(record)
		} else if !errors.Is(err, fs.ErrNotExist) {
			skipped = append(skipped, fmt.Errorf("skipped a record: %w", err))
		}
	}
	return skipped
}
