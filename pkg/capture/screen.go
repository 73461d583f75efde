package capture

import (
	"bytes"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// echoPatience is how long the echo of a line is looked for in the output.
const echoPatience = time.Second

// A screenFilter adapts a pty's output to a terminal that is not raw, and so does
// some of the pty's work a second time.
type screenFilter struct {
	mu sync.Mutex
	// echoes are what the pty will echo of lines that the terminal has shown
	// already, oldest first. They are forgotten at echoesUntil.
	echoes      [][]byte
	echoesUntil time.Time
	// held is the end of the last chunk, if the next one decides what it is.
	held []byte
}

// hideEcho has the filter drop the pty's echo of a line, which is given as the
// pty will print it.
func (f *screenFilter) hideEcho(echo []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(echo) > 0 {
		f.echoes, f.echoesUntil = append(f.echoes, echo), time.Now().Add(echoPatience)
	}
}

// apply returns what to write to the terminal for a chunk of output. With
// dropReturns, it leaves the "\r" before each "\n" for the terminal to add. If the
// chunk ends in the middle of something, more is asked whether the rest is there.
func (f *screenFilter) apply(chunk []byte, dropReturns bool, more func() bool) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.held) > 0 {
		chunk, f.held = append(f.held, chunk...), nil
	}
	if len(f.echoes) > 0 && time.Now().After(f.echoesUntil) {
		f.echoes = nil
	}
	var shown []byte
	for len(f.echoes) > 0 {
		before, after, found := bytes.Cut(chunk, f.echoes[0])
		if !found {
			break
		}
		shown, chunk, f.echoes = append(shown, before...), after, f.echoes[1:]
	}
	if n := f.unfinished(chunk, dropReturns); n > 0 && more() {
		chunk, f.held = chunk[:len(chunk)-n], bytes.Clone(chunk[len(chunk)-n:])
	}
	if len(shown) > 0 {
		chunk = append(shown, chunk...)
	}
	if dropReturns {
		return bytes.ReplaceAll(chunk, []byte("\r\n"), []byte("\n"))
	}
	return chunk
}

// unfinished counts the bytes at the end of chunk that may begin an echo or a
// line end.
func (f *screenFilter) unfinished(chunk []byte, dropReturns bool) int {
	if len(f.echoes) > 0 {
		for n := min(len(chunk), len(f.echoes[0])); n > 0; n-- {
			if bytes.HasSuffix(chunk, f.echoes[0][:n]) {
				return n
			}
		}
	}
	if dropReturns && bytes.HasSuffix(chunk, []byte("\r")) {
		return 1
	}
	return 0
}

// addsReturns reports whether a terminal with these settings turns "\n" into "\r\n".
func addsReturns(modes *unix.Termios) bool {
	return modes.Oflag&unix.OPOST != 0 && modes.Oflag&unix.ONLCR != 0
}

// retype returns the keys that make a pty with these settings deliver exactly
// line, which is what one read of a terminal in canonical mode gave. It also
// returns what the pty echoes of them.
func retype(line []byte, modes *unix.Termios) (keys, echo []byte) {
	const del = 0x7f
	canQuote := modes.Lflag&unix.ICANON != 0 && modes.Lflag&unix.IEXTEN != 0 && modes.Cc[unix.VLNEXT] != 0
	showsControls := modes.Lflag&unix.ECHOCTL != 0
	for _, c := range line {
		isControl := c < ' ' && c != '\t' && c != '\n' || c == del
		// The user may have quoted it, and it must not edit the line a second time.
		if isControl && canQuote {
			keys = append(keys, modes.Cc[unix.VLNEXT])
			if showsControls {
				echo = append(echo, '^', '\b')
			}
		}
		keys = append(keys, c)
		switch {
		case isControl && showsControls:
			echo = append(echo, '^', c^0x40)
		case c == '\n' && addsReturns(modes):
			echo = append(echo, '\r', '\n')
		default:
			echo = append(echo, c)
		}
	}
	if !bytes.HasSuffix(line, []byte("\n")) {
		keys = append(keys, modes.Cc[unix.VEOF]) // Ctrl-D ended the line.
	}
	if modes.Lflag&unix.ECHO == 0 {
		echo = nil
	}
	return keys, echo
}
