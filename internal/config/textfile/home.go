package textfile

import (
	"os"
	"path/filepath"
	"strings"
)

// ExpandHome replaces the "~" that starts a path in a file, which no shell has read.
func ExpandHome(path string) string {
	home := os.Getenv("HOME")
	if filepath.IsAbs(home) && (path == "~" || strings.HasPrefix(path, "~/")) {
		return home + path[1:]
	}
	return path
}

// Beside finds a relative path beside the file that has it, and so never in the
// working directory, which a command could have written.
func Beside(path, file string) string {
	if path = ExpandHome(path); filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(file), path)
}
