package snapstore

import (
	"encoding/binary"
	"strings"

	"golang.org/x/sys/unix"
)

// Entry is one name in a directory. The zero value stands for a name that does not exist.
type Entry struct {
	Name string
	// Mode has the type and the permissions, as stat gives them.
	Mode, UID, GID uint32
	// LeftOut means that nothing was recorded but the name and the type.
	LeftOut bool
	// Hash names a regular file's content, or a directory's listing.
	Hash Hash
	// Size is a regular file's length, or the number of a directory's entries.
	Size int64
	// Target is where a symbolic link points.
	Target string
	// Inode and the two times, in nanoseconds, tell a later scan that a regular file is
	// unchanged. Changed is zero if they cannot be trusted for that.
	Inode             uint64
	Modified, Changed int64
}

// Exists reports whether e is not the zero Entry.
func (e Entry) Exists() bool { return e.Mode != 0 }

// Type is one of the S_IF constants, or zero.
func (e Entry) Type() uint32 { return e.Mode & unix.S_IFMT }

// Permissions include the setuid, setgid and sticky bits.
func (e Entry) Permissions() uint32 { return e.Mode &^ unix.S_IFMT }

// IsDir reports whether e is a directory that has a listing.
func (e Entry) IsDir() bool { return e.Type() == unix.S_IFDIR && !e.LeftOut }

// IsFile reports whether e is a regular file whose content is stored.
func (e Entry) IsFile() bool { return e.Type() == unix.S_IFREG && !e.LeftOut }

// leftOutBit is set in the stored mode of an entry that was left out.
const leftOutBit = 1 << 16

// PutListing stores a directory's entries, which must be sorted by name.
//
// Each is encoded as its name, mode, uid and gid, and then what its type has: a target;
// a hash and a size; or those and the inode and times. A number is an unsigned varint,
// and a string follows its length.
func (s *Store) PutListing(entries []Entry) (Hash, error) {
	data := s.buffer[:0]
	number := func(numbers ...uint64) {
		for _, n := range numbers {
			data = binary.AppendUvarint(data, n)
		}
	}
	text := func(text string) {
		number(uint64(len(text)))
		data = append(data, text...)
	}
	for _, e := range entries {
		text(e.Name)
		if e.LeftOut {
			number(uint64(e.Mode | leftOutBit))
			continue
		}
		number(uint64(e.Mode), uint64(e.UID), uint64(e.GID))
		switch e.Type() {
		case unix.S_IFLNK:
			text(e.Target)
		case unix.S_IFDIR:
			data = append(data, e.Hash[:]...)
			number(uint64(e.Size))
		case unix.S_IFREG:
			data = append(data, e.Hash[:]...)
			number(uint64(e.Size), e.Inode, uint64(e.Modified), uint64(e.Changed))
		}
	}
	return s.putBytes(data)
}

// Listing returns the entries of dir, sorted by name. Anything but a directory has none.
func (s *Store) Listing(dir Entry) ([]Entry, error) {
	if !dir.IsDir() {
		return nil, nil
	}
	data, err := s.Read(dir.Hash)
	if err != nil {
		return nil, err
	}
	d := decoder{data: data, copied: string(data)}
	entries := make([]Entry, 0, min(max(dir.Size, 0), int64(len(data))))
	for previous := ""; d.next < len(data); {
		e := d.entry()
		// An undo must be able to trust that a name leads nowhere else.
		if d.failed || e.Name <= previous || e.Name == "." || e.Name == ".." || strings.Contains(e.Name, "/") {
			return nil, damaged(dir.Hash)
		}
		entries, previous = append(entries, e), e.Name
	}
	return entries, nil
}

type decoder struct {
	data []byte
	// copied is data again. All the names share its memory.
	copied string
	next   int
	failed bool
}

func (d *decoder) entry() Entry {
	e := Entry{Name: d.take(d.number()), Mode: uint32(d.number())}
	if e.Mode&leftOutBit != 0 {
		e.Mode, e.LeftOut = e.Mode&^leftOutBit, true
		return e
	}
	e.UID, e.GID = uint32(d.number()), uint32(d.number())
	if e.Type() == unix.S_IFLNK {
		e.Target = d.take(d.number())
	}
	if e.IsDir() || e.IsFile() {
		copy(e.Hash[:], d.take(uint64(len(e.Hash))))
		e.Size = int64(d.number())
	}
	if e.IsFile() {
		e.Inode, e.Modified, e.Changed = d.number(), int64(d.number()), int64(d.number())
	}
	return e
}

func (d *decoder) number() uint64 {
	n, length := binary.Uvarint(d.data[d.next:])
	if length <= 0 {
		d.failed = true
		return 0
	}
	d.next += length
	return n
}

func (d *decoder) take(length uint64) string {
	if length > uint64(len(d.data)-d.next) {
		d.failed = true
		return ""
	}
	d.next += int(length)
	return d.copied[d.next-int(length) : d.next]
}
