package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
)

const maxHeadBytes = 64 << 10

var errHeadTooLarge = errors.New("the header is larger than 64 KiB")

// head is the start line and the header of an HTTP/1 message.
type head struct {
	line   string
	header textproto.MIMEHeader
}

// readHead reads a message's head, and leaves its body in r.
func readHead(r *bufio.Reader) (head, error) {
	block, err := readBlock(r)
	if err != nil {
		return head{}, err
	}
	parser := textproto.NewReader(bufio.NewReader(bytes.NewReader(block)))
	var h head
	if h.line, err = parser.ReadLine(); err != nil {
		return head{}, err
	}
	if strings.ContainsFunc(h.line, func(c rune) bool { return c < ' ' || c == 0x7f }) {
		return head{}, errors.New("a control character in the first line")
	}
	if h.header, err = parser.ReadMIMEHeader(); err != nil {
		return head{}, errors.New("a malformed header")
	}
	for name := range h.header {
		// textproto lets "Content-Length : 5" by, which servers disagree on.
		if strings.Contains(name, " ") {
			return head{}, errors.New("a space in a header's name")
		}
	}
	return h, nil
}

// readBlock reads lines up to and including an empty one.
func readBlock(r *bufio.Reader) ([]byte, error) {
	var block []byte
	for lineStart := 0; ; {
		part, err := r.ReadSlice('\n')
		if block = append(block, part...); len(block) > maxHeadBytes {
			return nil, errHeadTooLarge
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if line := block[lineStart:]; string(line) == "\r\n" || string(line) == "\n" {
			return block, nil
		}
		lineStart = len(block)
	}
}

func (h head) write(w io.Writer) error {
	var b bytes.Buffer
	b.WriteString(h.line + "\r\n")
	for _, name := range slices.Sorted(maps.Keys(h.header)) {
		for _, value := range h.header[name] {
			b.WriteString(name + ": " + value + "\r\n")
		}
	}
	b.WriteString("\r\n")
	_, err := b.WriteTo(w)
	return err
}

// markLastMessage drops the fields that were meant for one hop, and says that
// no message follows. The fields that give the body's length stay.
func (h head) markLastMessage() {
	hop := "Keep-Alive,Proxy-Authorization,Proxy-Connection,Te,Upgrade," + strings.Join(h.header["Connection"], ",")
	for name := range strings.SplitSeq(hop, ",") {
		if name = textproto.CanonicalMIMEHeaderKey(strings.TrimSpace(name)); name != "Content-Length" && name != "Transfer-Encoding" {
			delete(h.header, name)
		}
	}
	h.header.Set("Connection", "close")
}

// status returns the code of a response.
func (h head) status() (int, error) {
	version, rest, _ := strings.Cut(h.line, " ")
	digits, _, _ := strings.Cut(rest, " ")
	code, err := strconv.Atoi(digits)
	if err != nil || code < 100 || code > 999 || !strings.HasPrefix(version, "HTTP/1.") {
		return 0, errors.New("the answer is not HTTP/1")
	}
	return code, nil
}

// chunked is the length of a body that comes in chunks.
const chunked = -1

// bodyLength refuses every request whose end two parsers could find in
// different places. An upstream proxy would take the rest for a second
// request, to a host that nobody checked.
func (h head) bodyLength() (int64, error) {
	codings, lengths := h.header["Transfer-Encoding"], h.header["Content-Length"]
	switch {
	case len(codings)+len(lengths) > 1:
		return 0, errors.New("more than one Content-Length or Transfer-Encoding")
	case len(codings) == 1:
		if !strings.EqualFold(codings[0], "chunked") || !strings.HasSuffix(h.line, "HTTP/1.1") {
			return 0, errors.New("a Transfer-Encoding other than HTTP/1.1's chunked")
		}
		h.header.Set("Transfer-Encoding", "chunked")
		return chunked, nil
	case len(lengths) == 1:
		n, err := strconv.ParseUint(lengths[0], 10, 63)
		if err != nil {
			return 0, errors.New("a Content-Length that is not a number")
		}
		h.header.Set("Content-Length", strconv.FormatUint(n, 10))
		return int64(n), nil
	}
	return 0, nil
}

// copyBody copies exactly one body. Chunks are framed afresh, without
// extensions or trailers.
func copyBody(w io.Writer, r *bufio.Reader, length int64) error {
	if length != chunked {
		_, err := io.CopyN(w, r, length)
		return err
	}
	for {
		line, err := r.ReadSlice('\n')
		if err != nil {
			return err
		}
		digits, _, _ := strings.Cut(string(line), ";")
		size, err := strconv.ParseUint(strings.TrimRight(digits, " \t\r\n"), 16, 63)
		if err != nil {
			return errors.New("a malformed chunk size")
		}
		if _, err := fmt.Fprintf(w, "%x\r\n", size); err != nil {
			return err
		}
		if _, err := io.CopyN(w, r, int64(size)); err != nil {
			return err
		}
		rest, err := readBlock(r)
		if err != nil {
			return err
		}
		if size > 0 && len(rest) > len("\r\n") {
			return errors.New("a chunk longer than its size")
		}
		if _, err := io.WriteString(w, "\r\n"); err != nil || size == 0 {
			return err
		}
	}
}
