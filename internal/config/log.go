package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/sandbox"
)

// OpenLog opens the file that the setting "log" names, for the caller to make it the
// Spec's Log. Build leaves that undone because it changes no file. The result is nil if
// there is no such setting.
func (r *Run) OpenLog() (*os.File, error) {
	if r.openLog == nil {
		return nil, nil //nolint:nilnil // To have no log is no error.
	}
	return r.openLog()
}

func (d *draft) logOption() Option {
	o := path("log", fault.Log, "FILE", "append a copy of the output to this file, as it comes", &d.log)
	setPath := o.set
	o.set = func(value string) error {
		d.openLog = d.appendToLog
		return setPath(value)
	}
	return o
}

func (d *draft) appendToLog() (*os.File, error) {
	// An earlier command may have left a link here, to a file that it could not write,
	// or a pipe, whose opening would wait for ever.
	f, err := d.openForWriting(d.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err == nil {
		if info, statErr := f.Stat(); statErr == nil && info.Mode().IsRegular() {
			return f, nil
		}
		_, err = f.Close(), unix.ENXIO
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	switch {
	case errors.Is(err, unix.ELOOP):
		err = errors.New("it is a symbolic link; name the file itself")
	case errors.Is(err, unix.ENXIO):
		err = errors.New("it is not a regular file")
	}
	return nil, fault.Invalid(fault.Log, "--log: cannot append to %q: %w", d.log, err)
}

// openForWriting is like openForReading.
func (d *draft) openForWriting(path string, flags int) (*os.File, error) {
	const mode = 0o666
	switch {
	case d.stepOf != nil:
		run, err := d.describeRun()
		if err != nil {
			return nil, fmt.Errorf("ask the run: %w", err)
		}
		return run.OpenFile(path, flags, mode)
	case d.Spec.Sandbox != nil:
		return sandbox.OpenFile(sandbox.Policy(*d.Spec.Sandbox), d.Spec.Dir, path, flags, mode)
	}
	return os.OpenFile(path, flags, mode)
}
