package snapshot

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/state/snapstore"
)

const (
	ignoreFileName = ".gitignore"
	// maxIgnoreFile is the size past which an ignore file is itself ignored.
	maxIgnoreFile = 1 << 20
)

// ignoreRules say which directories git ignores. A later rule overrules an earlier one.
// They decide only what may be left out for its size, and so are never asked about a file.
type ignoreRules []ignoreRule

type ignoreRule struct {
	// dir is the absolute path, with a final slash, of the directory that the rule applies to.
	dir, glob string
	// anchored means that glob is for the path from dir, and not for a name at any depth.
	anchored, negated bool
}

// with returns the rules followed by those of an ignore file in dir.
func (r ignoreRules) with(dir string, text []byte) ignoreRules {
	r, dir = slices.Clip(r), strings.TrimSuffix(dir, "/")+"/"
	for _, line := range patterns(text) {
		rule := ignoreRule{dir: dir}
		line, rule.negated = strings.CutPrefix(line, "!")
		line = strings.TrimSuffix(line, "/")
		rule.anchored = strings.Contains(line, "/")
		// Braces mean nothing to git, and for git "a/**" does not match "a" itself.
		line = strings.ReplaceAll(strings.ReplaceAll(line, "{", `\{`), "}", `\}`)
		if strings.HasSuffix(line, "/**") {
			line += "/*"
		}
		rule.glob = strings.TrimPrefix(line, "/")
		r = append(r, rule)
	}
	return r
}

func patterns(text []byte) (lines []string) {
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\uFEFF")) {
		line = strings.TrimRight(line, "\r\n")
		trimmed := strings.TrimRight(line, " ")
		if trimmed != line && strings.HasSuffix(trimmed, `\`) {
			trimmed += " "
		}
		if trimmed != "" && trimmed[0] != '#' {
			lines = append(lines, trimmed)
		}
	}
	return lines
}

// ignoresEverything reports whether an ignore file is of the kind that tools such as uv
// put into the directories that they make.
func ignoresEverything(text []byte) bool { return slices.Equal(patterns(text), []string{"*"}) }

// ignores reports whether the directory with that absolute path is ignored.
func (r ignoreRules) ignores(path string) bool {
	name := filepath.Base(path)
	for _, rule := range slices.Backward(r) {
		subject := name
		if rule.anchored {
			subject = strings.TrimPrefix(path, rule.dir)
		}
		if matched, _ := doublestar.Match(rule.glob, subject); matched {
			return !rule.negated
		}
	}
	return false
}

// outerIgnoreFiles returns the exclude file of the repository that the project is in, and the
// ignore files from that repository's top down to the project's parent.
func outerIgnoreFiles(project string) (files []snapstore.IgnoreFile) {
	add := func(dir, name string) {
		if text := readIgnoreFile(unix.AT_FDCWD, filepath.Join(dir, name)); len(text) > 0 {
			files = slices.Insert(files, 0, snapstore.IgnoreFile{Dir: []byte(dir), Text: text})
		}
	}
	for dir := project; dir != "/"; dir = filepath.Dir(dir) {
		if dir != project {
			add(dir, ignoreFileName)
		}
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			add(dir, ".git/info/exclude")
			return files
		}
	}
	return nil
}

// readIgnoreFile returns nothing for a file that cannot be read, and so more is recorded.
func readIgnoreFile(d directory, name string) []byte {
	var stat unix.Stat_t
	if d.lstat(name, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size > maxIgnoreFile {
		return nil
	}
	fd, err := unix.Openat(int(d), name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxIgnoreFile))
	return text
}
