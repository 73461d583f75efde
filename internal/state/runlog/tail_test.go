package runlog

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestLastLinesDoNotDependOnHowTheTextIsSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		text := make([]byte, random.IntN(30))
		for i := range text {
			text[i] = "ab\n"[random.IntN(3)]
		}
		end := lastLines{count: random.IntN(6)}
		for piece := range slices.Chunk(text, 1+random.IntN(8)) {
			_, _ = end.Write(piece)
		}
		lines := slices.Collect(strings.Lines(string(text)))
		if want := strings.Join(lines[max(0, len(lines)-end.count):], ""); string(end.trimmed()) != want {
			t.Fatalf("the last %d of %q: got %q, want %q", end.count, text, end.trimmed(), want)
		}
	}
}
