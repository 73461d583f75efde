package fdpass

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/must"
)

func pair(t *testing.T) (a, b *Conn[[]string, []string]) {
	t.Helper()
	a, peer, err := Pair[[]string, []string]()
	must.Do(t, err)
	defer peer.Close()
	fd, err := unix.Dup(int(peer.Fd()))
	must.Do(t, err)
	b, err = New[[]string, []string](fd)
	must.Do(t, err)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

func TestMessagesKeepTheirBytesAndTheirFiles(t *testing.T) {
	a, b := pair(t)
	messages := [][]string{{"\xff", ""}, {strings.Repeat("x", 1<<20)}, {}, {"last"}}
	counts := []int{0, maxRights, 2*maxRights + 1, 1}
	go func() {
		for i, message := range messages {
			if err := a.Send(message, slices.Repeat([]*os.File{os.Stderr}, counts[i])...); err != nil {
				t.Error(err)
			}
		}
		_ = a.Close()
	}()
	for i, want := range messages {
		got, files, err := b.Receive()
		CloseAll(files)
		if !slices.Equal(got, want) || len(files) != counts[i] || err != nil {
			t.Errorf("message %d is %.20q with %d files, %v", i, got, len(files), err)
		}
	}
	if _, _, err := b.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("after the last message: %v", err)
	}
}

func TestWhatIsWaitingBeatsTheDeadline(t *testing.T) {
	a, b := pair(t)
	past := time.Now().Add(-time.Hour)
	b.SetDeadline(past)
	must.Do(t, a.SendBy(past, []string{"report"}))
	if got, _, err := b.Receive(); len(got) != 1 || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, _, err := b.Receive(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("with nothing waiting: %v", err)
	}
	if err := a.SendBy(past, []string{strings.Repeat("x", 16<<20)}); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("to a peer that does not read: %v", err)
	}
}

func FuzzReceive(f *testing.F) {
	for _, seed := range []string{"\x00\x00\x00\x03\x81\x61x", "\x00\x00\x00\x00", "\xff\xff\xff\xff", "\x00\x00\x00\x09\x9b", "\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		a, b := pair(t)
		data = data[:min(len(data), 4096)]
		_, err := a.file.Write(data)
		must.Do(t, errors.Join(err, a.Close()))
		for received := 0; err == nil; received++ {
			if received > len(data)/headerSize {
				t.Fatalf("%d messages from %d bytes", received, len(data))
			}
			_, _, err = b.Receive()
		}
	})
}
