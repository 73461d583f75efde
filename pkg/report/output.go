package report

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"
)

// Output is one captured stream.
type Output struct {
	// Text is the head, a marker and the tail, or everything if it fitted.
	// In Go it holds the command's exact bytes, valid UTF-8 or not; in JSON
	// each bad byte is U+FFFD.
	Text string `json:"text"`
	// Bytes counts everything that the command wrote.
	Bytes int64 `json:"bytes"`
	// OmittedBytes counts what the marker stands for.
	OmittedBytes int64 `json:"omitted_bytes"`
	// TailOffset is the byte offset in Text from which it is contiguous to
	// the end.
	TailOffset int `json:"tail_offset"`
}

// String returns Text, or nothing for a stream that was not captured.
func (o *Output) String() string {
	if o == nil {
		return ""
	}
	return o.Text
}

// MarshalJSON replaces bad bytes, and moves TailOffset by as much as that
// lengthens the head.
func (o Output) MarshalJSON() ([]byte, error) {
	type fields Output
	head := o.Text[:min(max(o.TailOffset, 0), len(o.Text))]
	for len(head) > 0 {
		r, size := utf8.DecodeRuneInString(head)
		o.TailOffset += utf8.RuneLen(r) - size
		head = head[size:]
	}
	var out bytes.Buffer
	out.Grow(len(o.Text) + 128)
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // That is the outer encoder's choice.
	err := encoder.Encode(fields(o))
	return out.Bytes(), err
}
