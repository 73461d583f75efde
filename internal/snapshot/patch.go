package snapshot

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/text"
)

// maxTextBytes is the size past which a file is not compared line by line.
const maxTextBytes = 8 << 20

// InPatch reports whether c shows in a patch. Git's format has only
// files and symbolic links, only the permission to execute, and nothing in .git.
func (c Change) InPatch() bool {
	before, after := gitMode(c.Before), gitMode(c.After)
	return !c.InGit() && !c.LeftOut() && (before != after || c.Before.Hash != c.After.Hash && before != "" || c.Before.Target != c.After.Target)
}

// gitMode is empty for an entry that git would not track.
func gitMode(e entry) string {
	switch {
	case e.IsFile() && e.Mode&unix.S_IXUSR != 0:
		return "100755"
	case e.IsFile():
		return "100644"
	case e.Type() == unix.S_IFLNK:
		return "120000"
	}
	return ""
}

// WritePatch writes those of the changes that are InPatch, in the form that "git apply" takes.
// For a terminal it writes something to read instead: binary files are only named, and
// control characters in text are spelled out.
func (r *Run) WritePatch(w io.Writer, changes []Change, forTerminal bool) error {
	p := patch{r, bufio.NewWriter(w), forTerminal}
	for _, c := range changes {
		if !c.InPatch() {
			continue
		}
		// Git has no form for a change of type but a removal and a creation.
		parts := []Change{c}
		if c.Before.Type() != c.After.Type() {
			parts = []Change{{Path: c.Path, Before: c.Before}, {Path: c.Path, After: c.After}}
		}
		for _, part := range parts {
			if err := p.writeFile(part); err != nil {
				return pathError("cannot show", c.Path, err)
			}
		}
	}
	return p.out.Flush()
}

// patch writes a patch. Its writer keeps the first error, which Flush returns.
type patch struct {
	*Run
	out         *bufio.Writer
	forTerminal bool
}

func (p patch) writeFile(c Change) error {
	oldName, newName := quoteForGit("a/"+c.Path), quoteForGit("b/"+c.Path)
	oldMode, newMode := gitMode(c.Before), gitMode(c.After)
	if oldMode == "" && newMode == "" {
		return nil
	}
	fmt.Fprintf(p.out, "diff --git %s %s\n", oldName, newName)
	switch {
	case oldMode == "":
		oldName = "/dev/null"
		fmt.Fprintf(p.out, "new file mode %s\n", newMode)
	case newMode == "":
		newName = "/dev/null"
		fmt.Fprintf(p.out, "deleted file mode %s\n", oldMode)
	case oldMode != newMode:
		fmt.Fprintf(p.out, "old mode %s\nnew mode %s\n", oldMode, newMode)
		if c.Before.Hash == c.After.Hash {
			return nil
		}
	}
	oldText, oldIsText, err := p.textOf(c.Before)
	if err != nil {
		return err
	}
	newText, newIsText, err := p.textOf(c.After)
	if err != nil {
		return err
	}
	switch {
	case oldIsText && newIsText:
		p.writeHunks(oldName, oldText, newName, newText)
	case p.forTerminal:
		fmt.Fprintf(p.out, "Binary files %s and %s differ\n", oldName, newName)
	default:
		return p.writeBinary(c)
	}
	return nil
}

// textOf returns what git takes for an entry's content, unless that is binary or too long.
func (p patch) textOf(e entry) (content []byte, isText bool, err error) {
	switch {
	case !e.IsFile():
		return []byte(e.Target), true, nil
	case e.Size > maxTextBytes:
		return nil, false, nil
	}
	content, err = p.store.Read(e.Hash)
	return content, bytes.IndexByte(content, 0) < 0, err
}

func (p patch) writeHunks(oldName string, oldText []byte, newName string, newText []byte) {
	// The library's three lines of heading give way to git's.
	_, hunks, found := bytes.Cut(diff.Diff("", oldText, "", newText), []byte("\n+++ \n"))
	if !found {
		return
	}
	// A tab shows where a name with spaces ends.
	end := ""
	if strings.Contains(oldName+newName, " ") {
		end = "\t"
	}
	fmt.Fprintf(p.out, "--- %s%s\n+++ %s%s\n", oldName, end, newName, end)
	if !p.forTerminal {
		_, _ = p.out.Write(hunks)
		return
	}
	for line := range strings.Lines(string(hunks)) {
		cells := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		for i := range cells {
			cells[i] = text.Line(cells[i])
		}
		fmt.Fprintln(p.out, strings.Join(cells, "\t"))
	}
}

// writeBinary writes the new content, and then the old so that the patch can be reversed.
func (p patch) writeBinary(c Change) error {
	var objectNames [2]string
	for i, e := range []entry{c.Before, c.After} {
		objectNames[i] = strings.Repeat("0", 2*sha1.Size)
		if e.IsFile() {
			sum := sha1.New()
			fmt.Fprintf(sum, "blob %d\x00", e.Size)
			if err := p.store.Copy(sum, e.Hash); err != nil {
				return err
			}
			objectNames[i] = hex.EncodeToString(sum.Sum(nil))
		}
	}
	fmt.Fprintf(p.out, "index %s..%s\nGIT binary patch\n", objectNames[0], objectNames[1])
	for _, e := range []entry{c.After, c.Before} {
		fmt.Fprintf(p.out, "literal %d\n", e.Size)
		lines := &base85Lines{out: p.out}
		compressor := zlib.NewWriter(lines)
		if e.IsFile() {
			if err := p.store.Copy(compressor, e.Hash); err != nil {
				return err
			}
		}
		if err := compressor.Close(); err != nil {
			return err
		}
		lines.endLine()
		fmt.Fprintln(p.out)
	}
	return nil
}

// base85Lines encodes the data of a binary patch. Each line has a letter for the number of
// its bytes, and then five digits for each four of them. The digits are git's own.
type base85Lines struct {
	out     *bufio.Writer
	pending []byte
}

const (
	lineLengths  = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	base85Digits = "0123456789" + lineLengths + "!#$%&()*+-;<=>?@^_`{|}~"
)

func (b *base85Lines) Write(data []byte) (int, error) {
	for _, c := range data {
		if b.pending = append(b.pending, c); len(b.pending) == len(lineLengths) {
			b.endLine()
		}
	}
	return len(data), nil
}

func (b *base85Lines) endLine() {
	if len(b.pending) == 0 {
		return
	}
	line := append(b.out.AvailableBuffer(), lineLengths[len(b.pending)-1])
	for group := range slices.Chunk(b.pending, 4) {
		var padded [4]byte
		copy(padded[:], group)
		n := binary.BigEndian.Uint32(padded[:])
		for unit := uint32(85 * 85 * 85 * 85); unit > 0; unit /= 85 {
			line = append(line, base85Digits[n/unit%85])
		}
	}
	_, _ = b.out.Write(append(line, '\n'))
	b.pending = b.pending[:0]
}

// quoteForGit puts a path in C's quotes if it has anything but printable characters.
func quoteForGit(path string) string {
	if text.Line(path) == path && !strings.ContainsAny(path, `"\`) {
		return path
	}
	quoted := []byte{'"'}
	for _, c := range []byte(path) {
		switch {
		case c == '"' || c == '\\':
			quoted = append(quoted, '\\', c)
		case c < ' ' || c > '~':
			quoted = fmt.Appendf(quoted, `\%03o`, c)
		default:
			quoted = append(quoted, c)
		}
	}
	return string(append(quoted, '"'))
}
