package capture_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/cgrun/cgrun/pkg/capture"
	"github.com/cgrun/cgrun/pkg/report"
)

func TestMain(m *testing.M) {
	// The command line may still choose another seed.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "1000")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// model is what a Buffer keeps of data, worked out with all of it at hand.
func model(data []byte, limit int) report.Output {
	if len(data) <= limit {
		return report.Output{Text: string(data), Bytes: int64(len(data))}
	}
	head, tail := data[:limit/2], data[len(data)-(limit+1)/2:]
	for at := 0; at < len(head); {
		if !utf8.FullRune(head[at:]) {
			head = head[:at]
			break
		}
		_, size := utf8.DecodeRune(head[at:])
		at += size
	}
	for range 3 {
		if len(tail) > 0 && tail[0]&0xc0 == 0x80 {
			tail = tail[1:]
		}
	}
	omitted := len(data) - len(head) - len(tail)
	before := fmt.Sprintf("%s\n[... %d bytes omitted ...]\n", head, omitted)
	return report.Output{Text: before + string(tail), Bytes: int64(len(data)), OmittedBytes: int64(omitted), TailOffset: len(before)}
}

func text(pieces ...string) *rapid.Generator[[]byte] {
	pieces = append(pieces, "a", "\n", "\x00", "<", "é", "€", "\ufffd", "😀")
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 60), func(s []string) []byte {
		return []byte(strings.Join(s, ""))
	})
}

func anyBytes() *rapid.Generator[[]byte] {
	return text("\x80", "\xff", "\xc3", "\xe2\x82", "\xf0\x9f\x98", "\xed\xa0\x80")
}

// kept writes data in drawn chunks to a Buffer with a drawn limit.
func kept(t *rapid.T, data []byte) (out report.Output, limit int) {
	near := rapid.IntRange(max(1, len(data)-2), len(data)+2)
	limit = rapid.OneOf(rapid.IntRange(1, len(data)+1), near).Draw(t, "limit")
	keep, err := capture.NewBuffer(int64(limit))
	if err != nil {
		t.Fatal(err)
	}
	for rest := data; len(rest) > 0; {
		size := rapid.IntRange(0, len(rest)).Draw(t, "chunk")
		if n, err := keep.Write(rest[:size]); n != size || err != nil {
			t.Fatalf("Write of %d bytes = %d, %v", size, n, err)
		}
		rest = rest[size:]
		if written := len(data) - len(rest); keep.Overflowed() != (written > limit) {
			t.Fatalf("Overflowed = %v after %d bytes", keep.Overflowed(), written)
		}
	}
	return keep.Output(), limit
}

func TestBufferMatchesTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := anyBytes().Draw(t, "data")
		if got, limit := kept(t, data); got != model(data, limit) {
			t.Fatalf("got %#v, want %#v", got, model(data, limit))
		}
	})
}

func FuzzBuffer(f *testing.F) {
	f.Add([]byte("a€😀é\xf0\x9f\x80\x80\x80\x80z"), uint8(8), uint8(2))
	f.Fuzz(func(t *testing.T, data []byte, limit, chunk uint8) {
		keep := buffer(t, int64(limit)+1)
		for piece := range slices.Chunk(data, int(chunk)+1) {
			_, _ = keep.Write(piece)
		}
		if got, want := keep.Output(), model(data, int(limit)+1); got != want {
			t.Errorf("got %#v, want %#v", got, want)
		}
	})
}

func TestLargeBufferMatchesTheModel(t *testing.T) {
	var all []byte
	for i := range 40_000 {
		all = fmt.Appendf(all, "%d€", i)
	}
	rapid.Check(t, func(t *rapid.T) {
		data := all[rapid.IntRange(0, len(all)).Draw(t, "start"):]
		if got, limit := kept(t, data); got != model(data, limit) {
			t.Fatalf("%d bytes in %d differ from the model", len(data), limit)
		}
	})
}

func TestCutSplitsNoCharacter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := text().Draw(t, "data")
		got, _ := kept(t, data)
		if !utf8.ValidString(got.Text) || !bytes.HasSuffix(data, []byte(got.Text[got.TailOffset:])) {
			t.Fatalf("got %#v", got)
		}
	})
}

func TestJSONIsValidAndKeepsTheTailOffsetTrue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw, _ := kept(t, anyBytes().Draw(t, "data"))
		encoded, err := json.Marshal(report.Streams{Stdout: &raw})
		if err != nil || !utf8.Valid(encoded) {
			t.Fatalf("encoded as %q, %v", encoded, err)
		}
		var decoded report.Streams
		if err := json.Unmarshal(encoded, &decoded); err != nil {
			t.Fatal(err)
		}
		// A conversion to runes replaces each bad byte.
		head, tail := string([]rune(raw.Text[:raw.TailOffset])), string([]rune(raw.Text[raw.TailOffset:]))
		want := report.Output{Text: head + tail, Bytes: raw.Bytes, OmittedBytes: raw.OmittedBytes, TailOffset: len(head)}
		if *decoded.Stdout != want {
			t.Fatalf("got %#v, want %#v", *decoded.Stdout, want)
		}
	})
}

func TestBufferAllocatesItsLimitPlusAConstant(t *testing.T) {
	const limit, constant = 2 << 20, 1 << 20
	for _, size := range []int{1, 4097, 3 * limit} {
		chunk := make([]byte, size)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		keep := buffer(t, limit)
		for written := 0; written < limit*3/2; written += size {
			_, _ = keep.Write(chunk)
		}
		out := keep.Output()
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > limit+constant || out.OmittedBytes == 0 {
			t.Errorf("chunks of %d: allocated %d bytes, omitted %d", size, used, out.OmittedBytes)
		}
	}
}

func TestOutputSealsTheBuffer(t *testing.T) {
	keep := buffer(t, 4)
	_, _ = keep.Write([]byte("abcdef"))
	first := keep.Output()
	if _, err := keep.Write([]byte("xyz")); err == nil || keep.Output() != first || first != model([]byte("abcdef"), 4) {
		t.Errorf("after a late Write (%v): %#v", err, keep.Output())
	}
}

func TestBadLimitIsNamed(t *testing.T) {
	for _, limit := range []int64{-1, 0, capture.MaxLimit + 1} {
		if _, err := capture.NewBuffer(limit); err == nil || !strings.Contains(err.Error(), fmt.Sprint(limit)) {
			t.Errorf("NewBuffer(%d) = %v", limit, err)
		}
	}
}
