package runlog_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cgrun/cgrun/internal/state/history"
	"github.com/cgrun/cgrun/internal/state/runlog"
	"github.com/cgrun/cgrun/pkg/report"
)

func open(t *testing.T, h report.History, id string, limit int64) (*runlog.Writer, *runlog.Reader) {
	t.Helper()
	w, err := runlog.Create(h, id, limit)
	if err != nil {
		t.Fatal(err)
	}
	r, err := runlog.Open(h, id)
	if err != nil {
		t.Fatal(err)
	}
	return w, r
}

// stream is text in which every stretch tells its own offset.
func stream(size int) (text []byte) {
	for len(text) < size {
		text = fmt.Appendf(text, "%d,", len(text))
	}
	return text[:size]
}

// checkCopy demands that got is written, with each gap marked by its exact size.
func checkCopy(got, written []byte) error {
	mark := regexp.MustCompile(`\n\[cgrun: (\d+) bytes omitted\]\n`)
	marks := mark.FindAllStringSubmatch(string(got), -1)
	at := 0
	for i, piece := range mark.Split(string(got), -1) {
		if at > len(written) || !bytes.HasPrefix(written[at:], []byte(piece)) {
			return fmt.Errorf("at offset %d: got %.40q", at, piece)
		}
		if at += len(piece); i < len(marks) {
			omitted, _ := strconv.Atoi(marks[i][1])
			at += omitted
		}
	}
	if at != len(written) {
		return fmt.Errorf("it accounts for %d bytes of %d", at, len(written))
	}
	return nil
}

func TestAFollowerAccountsForEveryByte(t *testing.T) {
	const limit = 3 << 10
	h, n := report.History{Dir: t.TempDir()}, 0
	all := stream(100 << 10)
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(rt *rapid.T) {
		n++
		id := strconv.Itoa(n)
		w, r := open(t, h, id, limit)
		defer r.Close()
		defer w.Remove()
		var got bytes.Buffer
		written := 0
		for _, size := range rapid.SliceOfN(rapid.OneOf(rapid.IntRange(0, 5000), rapid.Just(1024)), 0, 20).Draw(rt, "writes") {
			_, _ = w.Write(all[written:][:size])
			if written += size; rapid.Bool().Draw(rt, "read") {
				_ = r.CopyTo(&got)
			}
		}
		if err := r.CopyTo(&got); err != nil || r.Behind() {
			rt.Fatalf("the reader did not catch up: %v", err)
		}
		if err := checkCopy(got.Bytes(), all[:written]); err != nil {
			rt.Fatal(err)
		}
		if written <= limit && got.Len() != written {
			rt.Fatalf("%d bytes fit, and yet were cut", written)
		}
		segments, _ := filepath.Glob(filepath.Join(h.Dir, id+".log/*"))
		var size int64
		for _, segment := range segments {
			info, _ := os.Stat(segment)
			size += info.Size()
		}
		if size > limit {
			rt.Fatalf("the log takes %d bytes", size)
		}
	})
}

func TestAFollowerRacesTheWriter(t *testing.T) {
	w, r := open(t, report.History{Dir: t.TempDir()}, "a", 3<<10)
	defer r.Close()
	all := stream(1 << 20)
	go func() {
		for chunk := range slices.Chunk(all, 700) {
			_, _ = w.Write(chunk)
		}
		_ = w.Close()
	}()
	var got bytes.Buffer
	for active := true; active; {
		active = r.Active()
		if err := r.CopyTo(&got); err != nil {
			t.Fatal(err)
		}
	}
	if err := checkCopy(got.Bytes(), all); err != nil {
		t.Error(err)
	}
}

func TestOrphansHaveNeitherWriterNorRecord(t *testing.T) {
	h := report.History{Dir: t.TempDir()}
	then := time.Now().Add(-time.Hour)
	for _, id := range []string{"active", "recorded", "recent", "orphan"} {
		w, r := open(t, h, id, 0)
		_ = r.Close()
		t.Cleanup(func() { _ = w.Close() })
		if id != "active" {
			_ = w.Close()
		}
		if id != "recent" {
			_ = os.Chtimes(filepath.Join(h.Dir, id+".log"), then, then)
		}
	}
	if err := history.Save(h, &report.Report{ID: "recorded"}); err != nil {
		t.Fatal(err)
	}
	if got := runlog.Orphans(h, time.Now()); !slices.Equal(got, []string{filepath.Join(h.Dir, "orphan.log")}) {
		t.Errorf("got %v", got)
	}
}
