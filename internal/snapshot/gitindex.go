package snapshot

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
)

// stagedIn returns the entries of a git index without the file status that git caches in
// them: only their modes, object names, flags and paths. It returns nil for anything that it
// does not understand. The format is in gitformat-index(5).
func stagedIn(index []byte) []byte {
	const headerSize, modeAt, objectAt, extendedFlag = 12, 24, 40, 0x4000
	if len(index) < headerSize+sha1.Size || string(index[:4]) != "DIRC" {
		return nil
	}
	version, count := binary.BigEndian.Uint32(index[4:]), binary.BigEndian.Uint32(index[8:])
	// Only the checksum at the end tells which hash the repository uses.
	hashSize := sha1.Size
	if body := len(index) - sha256.Size; body >= headerSize && sha256.Sum256(index[:body]) == [sha256.Size]byte(index[body:]) {
		hashSize = sha256.Size
	}
	if version < 2 || version > 4 {
		return nil
	}
	staged, rest := []byte{}, index[headerSize:len(index)-hashSize]
	for range count {
		pathAt := objectAt + hashSize + 2
		if len(rest) < pathAt+2 {
			return nil
		}
		if binary.BigEndian.Uint16(rest[pathAt-2:])&extendedFlag != 0 {
			pathAt += 2
		}
		if version == 4 {
			// A number says how much of the previous path to drop. Its last byte has no high bit.
			_, length := binary.Uvarint(rest[pathAt:])
			pathAt += max(length, 0)
		}
		pathSize := bytes.IndexByte(rest[pathAt:], 0)
		end := pathAt + pathSize + 1
		size := end
		if version < 4 {
			size = (end + 7) &^ 7
		}
		if pathSize < 0 || size > len(rest) {
			return nil
		}
		staged = append(append(staged, rest[modeAt:modeAt+4]...), rest[objectAt:end]...)
		rest = rest[size:]
	}
	// A split index has its other entries in a file that this extension names.
	if bytes.HasPrefix(rest, []byte("link")) {
		return append(staged, rest...)
	}
	return staged
}
