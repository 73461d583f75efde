package control

import (
	"cmp"
	"context"
	"io/fs"
	"os"

	"github.com/cgrun/cgrun/internal/sandbox"
	"github.com/cgrun/cgrun/pkg/report"
)

// Description is what a client may have to know of a run before it asks for a step.
type Description struct {
	// UID is who the commands run as.
	UID       int
	Sandboxed bool
	// Writable are the host's paths that the sandbox can change.
	Writable []string
}

// NewDescription describes a run whose commands are that user's. box may be nil.
func NewDescription(uid int, box *report.Sandbox) Description {
	d := Description{UID: uid, Sandboxed: box != nil}
	if box != nil {
		for _, mount := range box.Mounts {
			if mount.Kind == "rw" {
				d.Writable = append(d.Writable, cmp.Or(mount.Source, mount.Path))
			}
		}
	}
	return d
}

// OpenFile is os.OpenFile, except that it follows no symbolic link that the run's sandbox
// could have made.
func (d Description) OpenFile(path string, flags int, perm fs.FileMode) (*os.File, error) {
	if len(d.Writable) == 0 {
		return os.OpenFile(path, flags, perm)
	}
	return sandbox.OpenFile(sandbox.Policy{Writable: d.Writable}, d.Writable[0], path, flags, perm)
}

// Describe asks the run about itself, once. A client in the run's sandbox is like the
// run's commands, so it has no need to ask.
func (c *Client) Describe() (Description, error) {
	if c.inSandbox {
		return Description{UID: os.Geteuid()}, nil
	}
	if known := c.description.Load(); known != nil {
		return *known, nil
	}
	reply, err := c.Call(context.Background(), Request{Describe: true})
	if err == nil {
		c.description.Store(&reply.Description)
	}
	return reply.Description, err
}
