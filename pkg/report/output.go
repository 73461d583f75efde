package report

// Output is one captured stream.
type Output struct {
	// Text is the head, a marker and the tail, or everything if it fitted.
	Text string `json:"text"`
	// Bytes counts everything that the command wrote.
	Bytes        int64 `json:"bytes"`
	OmittedBytes int64 `json:"omitted_bytes"`
	// TailOffset is the byte offset in Text from which it is contiguous to
	// the end.
	TailOffset int `json:"tail_offset"`
}
