package gitguard

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
)

const (
	// maxIndex is the size of an index of about two million files.
	maxIndex = 256 << 20
	// maxPath is the kernel's PATH_MAX.
	maxPath = 4096
)

var errTooLarge = errors.New("too large")

// readIndex calls visit for each path in a git directory's index, and may call it for some
// paths that are not there. It reads the file itself because "git ls-files" would obey a
// configuration that the sandbox may have written.
func readIndex(files hostfs.Files, gitDir string, visit func(path []byte, isSubmodule bool)) error {
	// A split index replaces entries of a shared one without repeating their paths.
	replacesBySubmodule := false
	err := readIndexFile(files, filepath.Join(gitDir, "index"), func(path []byte, isSubmodule bool) {
		if len(path) > 0 {
			visit(path, isSubmodule)
		} else if isSubmodule {
			replacesBySubmodule = true
		}
	})
	for _, e := range files.List(gitDir, maxListed) {
		if err == nil && strings.HasPrefix(e.Name(), "sharedindex.") {
			err = readIndexFile(files, filepath.Join(gitDir, e.Name()), func(path []byte, isSubmodule bool) {
				visit(path, isSubmodule || replacesBySubmodule)
			})
		}
	}
	return err
}

func readIndexFile(files hostfs.Files, path string, visit func(path []byte, isSubmodule bool)) error {
	data, err := files.ReadHead(path, maxIndex)
	switch {
	case hostfs.IsAbsent(err):
		return nil
	case len(data) == maxIndex:
		return errTooLarge
	}
	// The file does not say whether its hashes are SHA-1 or SHA-256. The wrong guess gives
	// paths that do not exist.
	for _, hashSize := range []int{20, 32} {
		parseIndex(data, hashSize, visit)
	}
	return err
}

// parseIndex reads versions 2 to 4 of the format, as far as the data makes sense.
func parseIndex(data []byte, hashSize int, visit func(path []byte, isSubmodule bool)) {
	const (
		headerSize, statSize, modeOffset = 12, 40, 24
		typeMask, submoduleType          = 0o170000, 0o160000
		extendedFlag, lengthMask         = 0x4000, 0xfff
	)
	if len(data) < headerSize || string(data[:4]) != "DIRC" {
		return
	}
	compressed, count := binary.BigEndian.Uint32(data[4:]) == 4, binary.BigEndian.Uint32(data[8:])
	var path []byte
	for data = data[headerSize:]; count > 0 && len(data) > statSize+hashSize+4; count-- {
		mode, flags := binary.BigEndian.Uint32(data[modeOffset:]), binary.BigEndian.Uint16(data[statSize+hashSize:])
		offset, kept := statSize+hashSize+2, 0
		if flags&extendedFlag != 0 {
			offset += 2
		}
		if compressed {
			// The entry says how much to take off the end of the previous path.
			removed, size := parseOffset(data[offset:])
			offset, kept = offset+size, max(len(path)-removed, 0)
		}
		length := int(flags&lengthMask) - kept
		if flags&lengthMask == lengthMask {
			length = slices.Index(data[offset:], 0)
		}
		if length < 0 || offset+length >= len(data) {
			return
		}
		if path = append(path[:kept], data[offset:offset+length]...); len(path) < maxPath {
			visit(path, mode&typeMask == submoduleType)
		}
		end := offset + length + 1
		if !compressed {
			end = (end + 7) &^ 7
		}
		data = data[min(end, len(data)):]
	}
}

// parseOffset reads one of git's numbers of variable length.
func parseOffset(data []byte) (value, size int) {
	for value = -1; size < min(len(data), 5); {
		value = (value+1)<<7 | int(data[size]&0x7f)
		if size++; data[size-1] < 0x80 {
			break
		}
	}
	return max(value, 0), size
}
