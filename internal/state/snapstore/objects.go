package snapstore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// bufferSize is also the size below which a file is too small to be worth a reflink.
const bufferSize = 256 << 10

// ErrDamaged is wrapped by the error for an object that is missing or has other content.
var ErrDamaged = errors.New("the stored copy is missing or damaged")

// Hash names an object by the SHA-256 of its content.
type Hash [sha256.Size]byte

// String is the hash in hexadecimal.
func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText is String.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText reverses MarshalText.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return fmt.Errorf("%.80q is not a hash", text)
	}
	_, err := hex.Decode(h[:], text)
	return err
}

func (s *Store) objectPath(h Hash) string {
	name := h.String()
	return s.dir + "/" + objectsDir + "/" + name[:2] + "/" + name[2:]
}

// Has reports whether the object exists. The size shows one that a power cut left short.
func (s *Store) Has(h Hash, size int64) bool {
	var stat unix.Stat_t
	return unix.Stat(s.objectPath(h), &stat) == nil && stat.Size == size
}

func (s *Store) putBytes(data []byte) (Hash, error) {
	h := Hash(sha256.Sum256(data))
	if s.Has(h, int64(len(data))) {
		return h, nil
	}
	s.added += int64(len(data))
	return h, s.writeFile(s.objectPath(h), data)
}

// PutFile stores a file that is expected to have that size, and returns the hash and the
// size of what it stored. They agree even if the file changes meanwhile.
func (s *Store) PutFile(ctx context.Context, file *os.File, size int64) (Hash, int64, error) {
	if size <= bufferSize {
		n, err := file.ReadAt(s.buffer[:size], 0)
		if err != nil && !errors.Is(err, io.EOF) {
			return Hash{}, 0, err
		}
		h, err := s.putBytes(s.buffer[:n])
		return h, int64(n), err
	}
	h, stored, err := s.copyAndHash(ctx, io.Discard, io.NewSectionReader(file, 0, size))
	if err != nil || s.Has(h, stored) {
		return h, stored, err
	}
	temp, err := s.createTemp()
	if err != nil {
		return h, 0, err
	}
	if unix.IoctlFileClone(int(temp.Fd()), int(file.Fd())) == nil {
		h, stored, err = s.copyAndHash(ctx, io.Discard, temp)
	} else {
		h, stored, err = s.copyAndHash(ctx, temp, io.NewSectionReader(file, 0, size))
	}
	s.added += stored
	return h, stored, publish(temp, s.objectPath(h), err)
}

func (s *Store) copyAndHash(ctx context.Context, to io.Writer, from io.Reader) (h Hash, size int64, err error) {
	sum := sha256.New()
	size, err = io.CopyBuffer(io.MultiWriter(sum, to), cancellable{ctx, from}, s.buffer)
	return Hash(sum.Sum(nil)), size, err
}

// cancellable is a reader that fails once its context has ended.
type cancellable struct {
	ctx  context.Context
	from io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	return c.from.Read(p)
}

// Copy writes an object's content to w. Damage is noticed only at the end.
func (s *Store) Copy(w io.Writer, h Hash) error {
	object, err := os.Open(s.objectPath(h))
	if err != nil {
		return missingIsDamage(h, err)
	}
	defer object.Close()
	found, _, err := s.copyAndHash(context.Background(), w, object)
	if err == nil && found != h {
		return damaged(h)
	}
	return err
}

// Read returns an object's content.
func (s *Store) Read(h Hash) ([]byte, error) {
	// A scan reads one listing for each directory, and os.ReadFile makes twice the system calls.
	fd, err := unix.Open(s.objectPath(h), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, missingIsDamage(h, &fs.PathError{Op: "open", Path: s.objectPath(h), Err: err})
	}
	defer unix.Close(fd)
	var data []byte
	for {
		n, err := unix.Read(fd, s.buffer)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, &fs.PathError{Op: "read", Path: s.objectPath(h), Err: err}
		case n > 0:
			data = append(data, s.buffer[:n]...)
		case sha256.Sum256(data) != h:
			return nil, damaged(h)
		default:
			return data, nil
		}
	}
}

func damaged(h Hash) error { return fmt.Errorf("%w (object %.12s)", ErrDamaged, h) }

func missingIsDamage(h Hash, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return damaged(h)
	}
	return err
}
