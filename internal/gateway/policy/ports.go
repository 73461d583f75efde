package policy

import (
	"errors"
	"fmt"
	"strings"
)

// Publish pairs a port on the host's loopback with one in the sandbox.
type Publish struct {
	HostPort, Port uint16
}

// ParsePublish reads "8080", the same port on both sides, or "8080:3000", the
// host's and then the sandbox's.
func ParsePublish(s string) (p Publish, err error) {
	host, inside, differ := strings.Cut(s, ":")
	if !differ {
		inside = host
	}
	if p.HostPort, err = parsePort(host); err == nil {
		p.Port, err = parsePort(inside)
	}
	if err != nil {
		return Publish{}, fmt.Errorf("invalid port pair %q: %w; write PORT or HOST_PORT:PORT", s, err)
	}
	return p, nil
}

// String returns p in the form that ParsePublish reads.
func (p Publish) String() string { return fmt.Sprintf("%d:%d", p.HostPort, p.Port) }

// Forward leads a port of the sandbox's loopback to an address outside.
type Forward struct {
	Port uint16
	To   Target
}

// ParseForward reads "5432", for the same port of the host's localhost, or
// "5432:db.example.com:6432".
func ParseForward(s string) (f Forward, err error) {
	port, to, elsewhere := strings.Cut(s, ":")
	f.Port, err = parsePort(port)
	f.To = Target{Host: "localhost", Port: f.Port}
	if err == nil && elsewhere {
		if f.To, err = ParseTarget(to); !strings.Contains(to, ":") || err == nil && f.To.Port == 0 {
			err = errors.New("the destination needs a host and a port")
		}
	}
	if err != nil {
		return Forward{}, fmt.Errorf("invalid forward %q: %w; write PORT or PORT:HOST:PORT", s, err)
	}
	return f, nil
}

// String returns f in the form that ParseForward reads.
func (f Forward) String() string { return fmt.Sprintf("%d:%s", f.Port, f.To) }
