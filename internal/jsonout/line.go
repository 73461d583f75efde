package jsonout

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/cgrun/cgrun/pkg/report"
)

// Compact encodes v with no white space, and so with no newline.
func Compact[T any](v T) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	return escapeUnprintable(bytes.TrimSpace(encoded.Bytes())), nil
}

// AppendBytes appends data as a string or, if it is not UTF-8, as {"base64": "..."}.
func AppendBytes(out, data []byte) []byte {
	if !utf8.Valid(data) {
		return append(base64.StdEncoding.AppendEncode(append(out, `{"base64":"`...), data), `"}`...)
	}
	out, _ = appendString(append(out, '"'), string(data))
	return append(out, '"')
}

// WriteExactReport writes a report with no white space, in memory that does not grow with
// its stdout and stderr. If one of those is not UTF-8, its exact bytes are in a further
// field, "base64".
func WriteExactReport(w io.Writer, r *report.Report) error {
	frame := *r
	frame.Stdout, frame.Stderr = nil, nil
	encoded, err := Compact(&frame)
	if err != nil {
		return err
	}
	e := encoder{to: w, pending: bytes.TrimSuffix(encoded, []byte("}"))}
	e.writeExactOutput("stdout", r.Stdout)
	e.writeExactOutput("stderr", r.Stderr)
	e.pending = append(e.pending, '}')
	e.flush()
	return e.err
}

func (e *encoder) writeExactOutput(name string, output *report.Output) {
	if output == nil {
		return
	}
	e.pending = fmt.Appendf(e.pending, `,%q:{"text":"`, name)
	counts := e.writeText(*output)
	if !utf8.ValidString(output.Text) {
		e.pending = append(e.pending, `","base64":"`...)
		// Each piece but the last is a multiple of three bytes, so that it needs no padding.
		for rest := output.Text; rest != "" && e.err == nil; e.flush() {
			n := min(len(rest), 3*pieceBytes)
			e.pending, rest = base64.StdEncoding.AppendEncode(e.pending, []byte(rest[:n])), rest[n:]
		}
	}
	e.pending = fmt.Appendf(e.pending, `","bytes":%d,"omitted_bytes":%d,"tail_offset":%d}`, counts.Bytes, counts.OmittedBytes, counts.TailOffset)
}
