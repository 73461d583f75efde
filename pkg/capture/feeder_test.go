package capture_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/pkg/capture"
)

func TestFeederCountsWhatIsLeft(t *testing.T) {
	all := bytes.Repeat([]byte("0123456789"), 30_000)
	rapid.Check(t, func(t *rapid.T) {
		data := all[:rapid.IntRange(0, len(all)).Draw(t, "size")]
		var source io.Reader = bytes.NewBuffer(data)
		if rapid.Bool().Draw(t, "seeks") {
			source = struct{ io.ReadSeeker }{bytes.NewReader(data)}
		}
		feeder, err := capture.NewFeeder(source)
		if err != nil {
			t.Fatal(err)
		}
		feeder.Start()
		want := rapid.IntRange(0, len(data)+1).Draw(t, "read") // One more meets the end of file.
		got, err := io.ReadAll(io.LimitReader(feeder.File(), int64(want)))
		if err != nil || !bytes.Equal(got, data[:min(want, len(data))]) {
			t.Fatalf("read %d bytes, %v", len(got), err)
		}
		if unread, err := feeder.Finish(t.Context()); err != nil || unread != int64(len(data)-len(got)) {
			t.Fatalf("unread = %d, %v", unread, err)
		}
	})
}

func TestFeederLeavesASourceThatBlocks(t *testing.T) {
	r, w := io.Pipe()
	defer func() { _ = w.Close() }()
	feeder, err := capture.NewFeeder(r)
	must.Do(t, err)
	feeder.Start()
	_, _ = io.WriteString(w, "hello")
	_, err = feeder.File().Read(make([]byte, 2))
	must.Do(t, err)
	if unread, err := feeder.Finish(t.Context()); unread != 3 || err != nil {
		t.Errorf("unread = %d, %v", unread, err)
	}
}

func TestFeederReportsItsSourcesFailure(t *testing.T) {
	failure := errors.New("bad disk")
	feeder, err := capture.NewFeeder(io.MultiReader(strings.NewReader("part"), iotest.ErrReader(failure)))
	must.Do(t, err)
	feeder.Start()
	got, _ := io.ReadAll(feeder.File())
	if _, err := feeder.Finish(t.Context()); string(got) != "part" || !errors.Is(err, failure) {
		t.Errorf("read %q, then %v", got, err)
	}
}
