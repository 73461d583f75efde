package manager

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"testing"
	"time"
)

func TestTurnsAreLimitedAndPassedOn(t *testing.T) {
	socket := t.TempDir() + "/systemd/private"
	started := time.Now()
	for range turns {
		end, err := takeTurn(t.Context(), socket)
		if err != nil {
			t.Fatal(err)
		}
		defer end()
	}
	over, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := takeTurn(over, socket); !errors.Is(err, context.Canceled) && time.Since(started) < longTurn {
		t.Errorf("a turn too many: %v", err)
	}
	patient, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	end, err := takeTurn(patient, socket)
	if err != nil || time.Since(started) < longTurn {
		t.Fatalf("after %v behind idle holders: %v", time.Since(started), err)
	}
	end()
}

func FuzzReadMessage(f *testing.F) {
	f.Add([]byte("l\x02\x00\x01\x04\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00fieldpadbodynext"))
	f.Add([]byte("B\x04\x00\x01\xff\xff\xff\xff\x00\x00\x00\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		wire, err := readMessage(bufio.NewReader(bytes.NewReader(stream)))
		if err == nil && (len(wire) < headerSize || !bytes.HasPrefix(stream, wire)) {
			t.Fatalf("read %q from %q", wire, stream)
		}
	})
}
