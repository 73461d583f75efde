package capture

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// DefaultLimit suits a caller that has no bound of its own.
	DefaultLimit = 16 << 20
	// MaxLimit is the largest bound of a Buffer.
	MaxLimit = 1 << 30

	// markerRoom holds the longest marker.
	markerRoom = 64
	// smallOutput is how far a Buffer grows by steps. Past it, one allocation
	// of the whole limit leaves no garbage, and its pages cost nothing until
	// they are written.
	smallOutput = 128 << 10
)

var errSealed = errors.New("capture: write to a Buffer after Output")

// A Buffer keeps the first and the last bytes written to it, half its limit
// each. It is not safe for concurrent use.
type Buffer struct {
	limit int
	total int64
	// kept is the head and then the tail, which is a ring once kept has
	// reached the limit.
	kept   []byte
	oldest int // the ring's first byte, counted from the end of the head
	sealed *report.Output
}

// NewBuffer returns a Buffer that keeps limit bytes, from 1 to [MaxLimit].
func NewBuffer(limit int64) (*Buffer, error) {
	if limit < 1 || limit > MaxLimit {
		return nil, fmt.Errorf("cannot capture %d bytes of a stream: the bound must be from 1 byte to 1 GiB", limit)
	}
	return &Buffer{limit: int(limit)}, nil
}

// Write takes all of p. It fails only after [Buffer.Output].
func (b *Buffer) Write(p []byte) (int, error) {
	if b.sealed != nil {
		return 0, errSealed
	}
	b.total += int64(len(p))
	fits := min(len(p), b.limit-len(b.kept))
	if need := len(b.kept) + fits; need > smallOutput && need > cap(b.kept) {
		b.kept = append(make([]byte, 0, b.limit+markerRoom), b.kept...)
	}
	b.kept = append(b.kept, p[:fits]...)
	if rest := p[fits:]; len(rest) > 0 {
		ring := b.kept[b.headSize():]
		rest = rest[max(0, len(rest)-len(ring)):]
		n := copy(ring[b.oldest:], rest)
		copy(ring, rest[n:])
		b.oldest = (b.oldest + len(rest)) % len(ring)
	}
	return len(p), nil
}

// Overflowed reports whether more than the limit was written.
func (b *Buffer) Overflowed() bool { return b.total > int64(b.limit) }

func (b *Buffer) headSize() int { return b.limit / 2 }
func (b *Buffer) tailSize() int { return b.limit - b.headSize() }

// skip counts n bytes that were dropped unseen. The Buffer must have
// overflowed, and a whole tail must be written next.
func (b *Buffer) skip(n int64) { b.total += n }

// Output ends the capture and returns what was kept, in the Buffer's own
// memory. Output that fitted is whole. Otherwise a marker stands at the cut, on
// a line of its own, and the pieces of a UTF-8 character on either side of it
// count as omitted.
func (b *Buffer) Output() report.Output {
	if b.sealed != nil {
		return *b.sealed
	}
	out := report.Output{Bytes: b.total}
	if b.Overflowed() {
		out.OmittedBytes, out.TailOffset = b.join()
	}
	// Nothing writes to kept again, so the string may share it.
	out.Text = unsafe.String(unsafe.SliceData(b.kept), len(b.kept)) //nolint:gosec // See above.
	if len(b.kept) < cap(b.kept)/4 {
		out.Text = strings.Clone(out.Text)
	}
	b.kept, b.sealed = nil, &out
	return out
}

// join rearranges kept, in place, into head, marker and tail.
func (b *Buffer) join() (omitted int64, tailOffset int) {
	ring := b.kept[b.headSize():]
	slices.Reverse(ring[:b.oldest])
	slices.Reverse(ring[b.oldest:])
	slices.Reverse(ring)

	headEnd := b.headSize() - unfinished(b.kept[:b.headSize()])
	tailStart := b.headSize() + leadingContinuationBytes(ring)
	omitted = b.total - int64(b.limit) + int64(tailStart-headEnd)
	marker := "\n[... " + strconv.FormatInt(omitted, 10) + " bytes omitted ...]\n"
	b.kept = slices.Replace(b.kept, headEnd, tailStart, []byte(marker)...)
	return omitted, headEnd + len(marker)
}

// unfinished counts the last bytes of p that only begin a character.
func unfinished(p []byte) int {
	for n := 1; n < utf8.UTFMax && n <= len(p); n++ {
		if !utf8.FullRune(p[len(p)-n:]) {
			return n
		}
	}
	return 0
}

// leadingContinuationBytes counts the first bytes of p that can only end a character.
func leadingContinuationBytes(p []byte) int {
	n := 0
	for n < utf8.UTFMax-1 && n < len(p) && !utf8.RuneStart(p[n]) {
		n++
	}
	return n
}
