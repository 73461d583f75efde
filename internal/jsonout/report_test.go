package jsonout_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cgrun/cgrun/internal/jsonout"
	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/report"
)

func captured(t *testing.T, written string, limit int) *report.Output {
	t.Helper()
	buffer, err := capture.NewBuffer(int64(limit))
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(buffer, written)
	return new(buffer.Output())
}

// awkwardText has every byte, and characters of every length, in random order.
func awkwardText(random *rand.Rand, size int) string {
	pieces := []string{"é", "€", "\U0001F600", "\u202e", "\u2028", "\ufffd", "\U000E0001", "\xf0\x9f", "\"bytes\": -1,\n", "{}"}
	var b strings.Builder
	for b.Len() < size {
		b.WriteString(pieces[random.IntN(len(pieces))])
		b.WriteByte(byte(random.UintN(256)))
	}
	return b.String()
}

// Write leaves the work to encoding/json, and so is an independent check.
func TestAReportIsWrittenAsAnyOtherValue(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		output := func() *report.Output {
			if random.IntN(4) == 0 {
				return nil
			}
			return captured(t, awkwardText(random, random.IntN(1<<random.IntN(18))), 1+random.IntN(1<<random.IntN(18)))
		}
		r := &report.Report{Command: []string{awkwardText(random, 200)}, Streams: report.Streams{Stdout: output(), Stderr: output()}}
		r.Labels, r.Warnings = map[string]string{"text": "", "bytes": "-1"}, []string{awkwardText(random, 200)}
		for range random.IntN(3) {
			r.Sidecars = append(r.Sidecars, report.Sidecar{Streams: report.Streams{Stdout: output(), Stderr: output()}})
		}
		var got, want bytes.Buffer
		if err := errors.Join(jsonout.WriteReport(&got, r, time.Time{}), jsonout.Write(&want, r)); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(got.Bytes(), want.Bytes()) {
			t.Fatalf("seed %d: got\n%.2000s\nwant\n%.2000s", seed, &got, &want)
		}
	}
}

func TestMemoryDoesNotGrowWithTheCapture(t *testing.T) {
	const size = 8 << 20
	r := &report.Report{Streams: report.Streams{Stdout: captured(t, strings.Repeat("\x00\x7f\xff\x7f", size/4), size)}}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := jsonout.WriteReport(io.Discard, r, time.Time{})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > size/4 {
		t.Errorf("allocated %d bytes for a capture of %d: %v", allocated, size, err)
	}
}

func TestAfterTheDeadlineTheReportIsShortButWhole(t *testing.T) {
	var numbers strings.Builder
	for i := range 50000 {
		fmt.Fprintf(&numbers, "%d€ ", i)
	}
	written := numbers.String()
	marker := regexp.MustCompile(`\n\[\.\.\. (\d+) bytes omitted \.\.\.\]\n`)
	for _, limit := range []int{len(written), len(written) / 2, 40 << 10} {
		r := &report.Report{Streams: report.Streams{Stdout: captured(t, written, limit), Stderr: captured(t, "small", limit)}}
		var out bytes.Buffer
		if err := jsonout.WriteReport(&out, r, time.Now().Add(-time.Second)); !errors.Is(err, jsonout.ErrShortened) {
			t.Fatalf("limit %d: got %v", limit, err)
		}
		var read report.Report
		if err := json.Unmarshal(out.Bytes(), &read); err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(read.Warnings, []string{jsonout.ErrShortened.Error()}) || len(r.Warnings) > 0 || *read.Stderr != *r.Stderr {
			t.Errorf("limit %d: warnings %q, stderr %+v", limit, read.Warnings, read.Stderr)
		}
		got := read.Stdout
		match := marker.FindStringSubmatchIndex(got.Text)
		head, tail := got.Text[:match[0]], got.Text[got.TailOffset:]
		if head == "" || tail == "" || !strings.HasPrefix(written, head) || !strings.HasSuffix(written, tail) || match[1] != got.TailOffset {
			t.Errorf("limit %d: the text is not a head, a marker and a tail", limit)
		}
		omitted := len(written) - len(head) - len(tail)
		if got.Bytes != int64(len(written)) || got.OmittedBytes != int64(omitted) || got.Text[match[2]:match[3]] != strconv.Itoa(omitted) {
			t.Errorf("limit %d: %d of %d bytes are omitted, but the report says %d of %d", limit, omitted, len(written), got.OmittedBytes, got.Bytes)
		}
	}
}
