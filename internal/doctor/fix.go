package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/config/profile"
	"github.com/cgrun/cgrun/internal/config/textfile"
	"github.com/cgrun/cgrun/internal/run/hostcheck"
	"github.com/cgrun/cgrun/pkg/runner"
)

const waiverKey = "allow-missing"

// Repair is what Fix did.
type Repair struct {
	// File is the configuration file that was changed, if any was.
	File   string `json:"file,omitempty"`
	Detail string `json:"detail"`
}

// kernelIsOld reports whether the kernel itself lacks the groups layer. A seccomp
// filter that forbids it usually gives another error.
func kernelIsOld() bool { return errors.Is(hostcheck.ProbeGroups(), unix.EINVAL) }

// Fix waives the groups layer in a configuration file, if the kernel is too old for
// that layer and the files do not waive it yet. waived is what they waive now. It
// waives nothing else, because whatever else is missing can be mended on this kernel.
func Fix(store profile.Store, waived runner.Layers) (*Repair, error) {
	switch {
	case hostcheck.ProbeGroups() == nil:
		return &Repair{Detail: "nothing to change: this kernel has the groups layer"}, nil
	case waived.Groups:
		return &Repair{Detail: "nothing to change: your configuration waives the groups layer already"}, nil
	case !kernelIsOld():
		return &Repair{Detail: "changed nothing: it is not the kernel's age but a filter on system calls that blocks the groups layer"}, nil
	}
	file, err := fileToFix(store)
	if err == nil {
		err = checkNotCancelling(store, file)
	}
	if err == nil {
		_, err = textfile.Edit(file, func(text []byte) ([]byte, error) {
			return profile.AddWord(file, text, waiverKey, "groups", "that layer needs Linux 6.9, and is still used where the kernel has it")
		})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write the waiver: %w", err)
	}
	return &Repair{File: file, Detail: fmt.Sprintf(`added "groups" to %s in %s, because this kernel is older than Linux 6.9`, waiverKey, file)}, nil
}

// fileToFix is the user's own file. For root it is the whole host's, unless root has
// one of its own, which could overrule that.
func fileToFix(store profile.Store) (string, error) {
	const name = "config.toml"
	if os.Geteuid() == 0 {
		if last := filepath.Join(store.Dirs[len(store.Dirs)-1], name); exists(last) {
			return last, nil
		}
		return filepath.Join(store.Dirs[0], name), nil
	}
	dir := profile.UserDir()
	if dir == "" {
		return "", errors.New("you have no home directory; set HOME or XDG_CONFIG_HOME")
	}
	return filepath.Join(dir, name), nil
}

// checkNotCancelling refuses a file whose empty list cancels the waivers of earlier
// files. With a word in that list, those waivers would apply again.
func checkNotCancelling(store profile.Store, file string) error {
	files, err := store.Defaults()
	earlier := false
	for _, p := range files {
		i := slices.IndexFunc(p.Settings, func(s profile.Setting) bool { return s.Key == waiverKey && !s.Terminal })
		if i >= 0 && p.File == file && earlier && len(p.Settings[i].Values) == 0 {
			return fmt.Errorf("%s: this empty list cancels the waivers of another file; edit it yourself", p.Settings[i].Source)
		}
		earlier = earlier || i >= 0
	}
	return err
}
