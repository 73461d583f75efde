package jsonout

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/cgrun/cgrun/pkg/report"
)

// ErrShortened means that a complete report was written, but with less of the
// captured output than there was.
var ErrShortened = errors.New("some captured output was left out of the report, to keep the outer deadline")

const (
	// pieceBytes is how much captured text is encoded at a time. The first piece
	// and the last of each text are written even after the deadline.
	pieceBytes = 16 << 10
	// flushBytes is how much JSON is collected before it is written.
	flushBytes = 64 << 10
	// placeholderLine is in the JSON of a placeholder, and can be nowhere else: no
	// real count is negative, and no string holds a bare newline.
	placeholderLine = "\"bytes\": -1,\n"
)

// WriteReport writes the same JSON as Write, in memory that does not grow with
// the captured output.
//
// Once the deadline has passed, if it is not zero, the middle of each remaining
// text is omitted as if the capture had been smaller. The JSON is still a whole
// report, which has a warning and the right counts, and the error is ErrShortened.
// The deadline does not interrupt a write to w.
func WriteReport(w io.Writer, r *report.Report, deadline time.Time) error {
	// The rest of the report is small. It is encoded in the usual way, with a
	// placeholder for each output.
	frame, outputs := withPlaceholders(r)
	encoded, err := marshal(frame, "")
	if err != nil {
		return err
	}
	e := encoder{to: w, deadline: deadline}
	done := 0
	for _, output := range outputs {
		line := done + bytes.Index(encoded[done:], []byte(placeholderLine))
		start := bytes.LastIndexByte(encoded[:line], '{')
		end := line + bytes.IndexByte(encoded[line:], '}')
		margin := encoded[bytes.LastIndexByte(encoded[:end], '\n')+1 : end]
		e.pending = append(e.pending, encoded[done:start]...)
		if err := e.writeOutput(output, string(margin)); err != nil {
			return err
		}
		done = end + 1
	}
	if e.shortened && !slices.Contains(r.Warnings, ErrShortened.Error()) {
		// The warnings come after every output, so the part that is done stays the same.
		frame.Warnings = append(slices.Clip(frame.Warnings), ErrShortened.Error())
		if encoded, err = marshal(frame, ""); err != nil {
			return err
		}
	}
	e.pending = append(e.pending, encoded[done:]...)
	if e.flush(); e.err == nil && e.shortened {
		return ErrShortened
	}
	return e.err
}

// withPlaceholders returns a copy of r without its outputs, and the outputs in
// the order in which they are encoded.
func withPlaceholders(r *report.Report) (frame *report.Report, outputs []report.Output) {
	replace := func(streams *report.Streams) {
		for _, output := range []**report.Output{&streams.Stdout, &streams.Stderr} {
			if *output != nil {
				outputs, *output = append(outputs, **output), &report.Output{Bytes: -1}
			}
		}
	}
	frame = new(*r)
	frame.Sidecars = slices.Clone(r.Sidecars)
	replace(&frame.Streams)
	for i := range frame.Sidecars {
		replace(&frame.Sidecars[i].Streams)
	}
	return frame, outputs
}

type encoder struct {
	to       io.Writer
	deadline time.Time
	// pending is the JSON that has not been written yet.
	pending []byte
	// decoded is the length of the current text so far, as a reader will decode it.
	decoded   int
	shortened bool
	// err is the first failed write. Nothing is written after it.
	err error
}

// writeOutput writes one captured stream as an object. Its lines start with margin.
func (e *encoder) writeOutput(output report.Output, margin string) error {
	opening := "{\n" + margin + indent + `"text": "`
	e.pending = append(e.pending, opening...)
	counts := e.writeText(output)
	rest, err := marshal(counts, margin)
	if err != nil {
		return err
	}
	e.pending = append(e.pending, bytes.TrimSpace(rest[len(opening):])...)
	return e.err
}

// writeText writes an output's text. It returns an output with no text, whose
// counts describe what was written.
func (e *encoder) writeText(output report.Output) report.Output {
	// The text is a head, a marker and a tail. If nothing was omitted, it is all tail.
	tailStart := min(max(output.TailOffset, 0), len(output.Text))
	markerBytes := len(output.Text) - int(output.Bytes-output.OmittedBytes)
	markerStart := tailStart - min(max(markerBytes, 0), tailStart)
	head, marker, tail := output.Text[:markerStart], output.Text[markerStart:tailStart], output.Text[tailStart:]
	middle, ending := splitNear(tail, len(tail)-pieceBytes)

	e.decoded, output.Text = 0, ""
	var dropped, marked int64
	if unwritten := e.writeUntilDeadline(head); unwritten > 0 {
		// The new marker takes the place of the old one.
		dropped = int64(unwritten + len(middle))
		marked = dropped + output.OmittedBytes
	} else {
		e.writePiece(marker)
		output.TailOffset = e.decoded
		dropped = int64(e.writeUntilDeadline(middle))
		marked = dropped
	}
	if dropped > 0 {
		e.writePiece(fmt.Sprintf("\n[... %d bytes omitted ...]\n", marked))
		output.TailOffset, e.shortened = e.decoded, true
		output.OmittedBytes += dropped
	}
	e.writePiece(ending)
	return output
}

// writeUntilDeadline returns how many bytes at the end of text it did not write.
func (e *encoder) writeUntilDeadline(text string) (unwritten int) {
	for {
		var piece string
		piece, text = splitNear(text, pieceBytes)
		e.writePiece(piece)
		if text == "" || e.err != nil || !e.deadline.IsZero() && time.Now().After(e.deadline) {
			return len(text)
		}
	}
}

func (e *encoder) writePiece(piece string) {
	var decoded int
	e.pending, decoded = appendString(e.pending, piece)
	if e.decoded += decoded; len(e.pending) >= flushBytes {
		e.flush()
	}
}

func (e *encoder) flush() {
	if e.err == nil {
		_, e.err = e.to.Write(e.pending)
	}
	e.pending = e.pending[:0]
}

// splitNear splits s at the offset, or just before it if that is within a character.
func splitNear(s string, offset int) (before, after string) {
	if offset = max(offset, 0); offset >= len(s) {
		return s, ""
	}
	for i := offset; i >= 0 && i > offset-utf8.UTFMax; i-- {
		if utf8.RuneStart(s[i]) {
			return s[:i], s[i:]
		}
	}
	return s[:offset], s[offset:]
}
