package launch

import (
	"bytes"
	"errors"
	"io/fs"
	"strings"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/trusted"
	"github.com/cgrun/cgrun/pkg/report"
)

// Bwrap is the host's bubblewrap.
type Bwrap struct {
	Path string
	// Version is for the report, and is empty if it is not known.
	Version string
	// HasSize reports whether it can limit the size of a tmpfs, which it can from 0.7.
	HasSize bool
}

// FindBwrap returns the host's bubblewrap, if only root could have replaced it.
func FindBwrap() (Bwrap, error) {
	path, err := trusted.Find("bwrap", trusted.Dirs())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Bwrap{}, fault.New(report.CodeUnavailable, fault.Sandbox,
			"the sandbox needs bwrap, which is not in "+strings.Join(trusted.Dirs(), ", "), "install the bubblewrap package")
	case err != nil:
		return Bwrap{}, fault.New(report.CodeUnsafe, fault.Sandbox, err.Error(), "mend the owner and mode, or reinstall the bubblewrap package")
	}
	// Reading the program's strings spares each launch the process that asking would take.
	program, _ := hostfs.Real().ReadHead(path, 8<<20)
	return Bwrap{Path: path, Version: versionIn(program), HasSize: bytes.Contains(program, []byte("--size\x00"))}, nil
}

// versionIn finds the text that bwrap prints as its version.
func versionIn(program []byte) string {
	for _, rest := range bytes.Split(program, []byte("bubblewrap "))[1:] {
		version, _, _ := bytes.Cut(rest[:min(len(rest), 64)], []byte{0})
		if len(version) > 0 && '0' <= version[0] && version[0] <= '9' {
			return string(version)
		}
	}
	return ""
}
