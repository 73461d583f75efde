package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cgrun/cgrun/configs"
	"github.com/cgrun/cgrun/internal/config/textfile"
)

const (
	extension = ".toml"
	// maxFiles bounds one profile together with all that it builds on.
	maxFiles = 64
)

// Store is where settings are looked for. The zero value has only the built-in
// profiles.
type Store struct {
	// Dirs may each hold config.toml and profiles/NAME.toml. A later directory
	// wins over an earlier one, and any of them over the built-in profiles.
	Dirs []string
}

// DefaultStore has /etc/cgrun, then cgrun under $XDG_CONFIG_HOME or ~/.config.
// It leaves the second out where it is relative or out of reach, and for root
// where it belongs to someone else, as it does after "sudo -E".
func DefaultStore() Store {
	s := Store{Dirs: []string{"/etc/cgrun"}}
	if dir := UserDir(); dir != "" && trusted(dir) {
		s.Dirs = append(s.Dirs, dir)
	}
	return s
}

// UserDir is the caller's own directory of settings, which need not exist. It is
// empty if the environment names no home.
func UserDir() string {
	for _, base := range []string{os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config")} {
		if filepath.IsAbs(base) {
			return filepath.Join(base, "cgrun")
		}
	}
	return ""
}

// trusted reports whether dir exists and, for root, whether root owns it and
// every directory above it. Parents go first, so that what has passed cannot
// be swapped afterwards.
func trusted(dir string) bool {
	if os.Geteuid() != 0 {
		_, err := os.Stat(dir)
		return err == nil
	}
	if dir == "/" {
		return true
	}
	return trusted(filepath.Dir(dir)) && ownedByRoot(os.Lstat(dir)) && ownedByRoot(os.Stat(dir))
}

func ownedByRoot(info fs.FileInfo, err error) bool {
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Uid == 0
}

// Defaults returns each directory's config.toml, where there is one, after the
// profiles that it builds on.
func (s Store) Defaults() ([]Profile, error) {
	l := loader{store: s}
	for _, dir := range s.Dirs {
		file := filepath.Join(dir, "config"+extension)
		if p := (Profile{Name: file, File: file}); p.exists() {
			if err := l.include(p); err != nil {
				return nil, err
			}
		}
	}
	return l.loaded, nil
}

// Load returns a profile, last, after those that it builds on. A name that has
// a slash or ends in ".toml" is a file's path.
func (s Store) Load(name string) ([]Profile, error) {
	l := loader{store: s}
	p, err := l.find(name, "")
	if err == nil {
		err = l.include(p)
	}
	if err != nil {
		return nil, err
	}
	return l.loaded, nil
}

// List returns the profiles that have names, sorted by name. Those that cannot
// be read are left out and named in the error.
func (s Store) List() ([]Profile, error) {
	var all []Profile
	var errs []error
	for _, name := range s.names() {
		files, err := s.Load(name)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		all = append(all, files[len(files)-1])
	}
	return all, errors.Join(errs...)
}

func (s Store) names() []string {
	roots := []fs.FS{configs.Profiles}
	for _, dir := range s.Dirs {
		roots = append(roots, os.DirFS(dir))
	}
	var names []string
	for _, root := range roots {
		// Glob fails only on a malformed pattern.
		files, _ := fs.Glob(root, "profiles/[^.]*"+extension)
		for _, file := range files {
			names = append(names, strings.TrimSuffix(filepath.Base(file), extension))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (p *Profile) open() (fs.File, error) {
	if p.File == "" {
		return configs.Profiles.Open("profiles/" + p.Name + extension)
	}
	return os.Open(p.File)
}

// exists is also true of a file that cannot be read, so that reading it fails:
// to pass over it would drop its limits in silence.
func (p *Profile) exists() bool {
	var err error
	if p.File == "" {
		_, err = fs.Stat(configs.Profiles, "profiles/"+p.Name+extension)
	} else {
		_, err = os.Lstat(p.File)
	}
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// loader follows the key "profile" from file to file.
type loader struct {
	store   Store
	loaded  []Profile
	reading []string
}

// find resolves a name that the file from has, or the caller if from is empty.
// A profile that names itself means the one that it hides.
func (l *loader) find(name, from string) (Profile, error) {
	if strings.Contains(name, "/") || strings.HasSuffix(name, extension) {
		file := name
		if from != "" {
			file = textfile.Beside(name, from)
		}
		return Profile{Name: file, File: file}, nil
	}
	candidates := []Profile{{Name: name}}
	for _, dir := range l.store.Dirs {
		p := Profile{Name: name, File: filepath.Join(dir, "profiles", name+extension)}
		if p.File == from {
			break
		}
		candidates = append(candidates, p)
	}
	for _, p := range slices.Backward(candidates) {
		if p.exists() {
			return p, nil
		}
	}
	return Profile{}, fmt.Errorf("no profile %q; there are %s, and a file's path has a slash or ends in %s",
		name, strings.Join(l.store.names(), ", "), extension)
}

func (l *loader) include(p Profile) error {
	if slices.Contains(l.reading, p.origin()) {
		return fmt.Errorf("%s builds on itself", p.origin())
	}
	if len(l.reading)+len(l.loaded) >= maxFiles {
		return fmt.Errorf("%s: more than %d profiles at once", p.origin(), maxFiles)
	}
	f, err := p.open()
	if err != nil {
		return err
	}
	text, err := textfile.Read(f, p.origin())
	if err != nil {
		return err
	}
	if err := p.parse(text); err != nil {
		return err
	}
	l.reading = append(l.reading, p.origin())
	for _, s := range p.bases {
		for _, name := range s.Values {
			base, err := l.find(name, p.File)
			if err == nil {
				err = l.include(base)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", s.Source, err)
			}
		}
	}
	l.reading = l.reading[:len(l.reading)-1]
	l.loaded = append(l.loaded, p)
	return nil
}
