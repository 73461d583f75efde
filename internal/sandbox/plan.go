package sandbox

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/pkg/report"
)

// The descriptors that bwrap starts with. The init inherits the first three.
const (
	controlFD = 3 + iota
	linkFD
	executableFD
	optionsFD
	firstDataFD
)

// The two names that the init can have in the sandbox.
const (
	initByDescriptor = "/proc/self/fd/5"
	initByMount      = "/dev/.cgrun-init"
)

// Plan is all that Launch needs, and can be sent to another process.
type Plan struct {
	Bwrap   string
	Options []string
	// Data is what the options read, from firstDataFD up.
	Data     []string
	InitPath string
	Settings settings
	Rlimits  map[int]unix.Rlimit

	Watched []watched
	Before  snapshot
}

// Compare stands in for Sandbox.Close when the process that holds the Sandbox
// is lost: it adds the changed paths to record, and returns the warnings.
func (p *Plan) Compare(record *report.Sandbox) []string {
	return compare(nil, p.Watched, p.Before, record)
}

func namespaces(network Network) []string {
	names := []string{"user", "mount", "pid", "ipc", "uts", "cgroup"}
	if network != HostNetwork {
		names = append(names, "net")
	}
	return names
}

// plan uses only options of bubblewrap 0.8. Neither --die-with-parent nor
// --new-session is among them: the first follows a thread and cuts the grace
// short, and each command gets its session from its gate.
func (s *Sandbox) plan() Plan {
	p := Plan{
		Bwrap: s.bwrap, InitPath: initByDescriptor, Settings: s.doorway.settings, Rlimits: s.container.rlimits,
		Watched: s.layout.watched, Before: s.before,
	}
	p.Settings.Umask, p.Settings.Landmarks = s.container.umask, s.landmarks
	for _, name := range s.record.Namespaces {
		if name != "mount" {
			p.add("--unshare-" + name)
		}
	}
	p.add("--as-pid-1", "--cap-drop", "ALL", "--chdir", "/", "--seccomp", p.data(s.filter))
	p.add(s.container.options...)
	for _, variable := range reexec.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		p.add("--setenv", name, value)
	}
	v := s.layout.view
	if _, ok := v[initByMount]; ok {
		p.InitPath = initByMount
	}
	entries := v.sorted()
	for _, e := range entries {
		p.addEntry(e)
	}
	for _, e := range entries {
		if e.sealed || e.kind == hidden && !e.isFile {
			p.add("--remount-ro", e.path)
		}
	}
	if !v["/"].kind.isMount() {
		p.add("--remount-ro", "/")
	}
	return p
}

func (p *Plan) add(options ...string) { p.Options = append(p.Options, options...) }

// data returns the descriptor from which bwrap will read content.
func (p *Plan) data(content string) string {
	p.Data = append(p.Data, content)
	return strconv.Itoa(firstDataFD + len(p.Data) - 1)
}

func (p *Plan) addEntry(e entry) {
	switch e.kind {
	case readOnly:
		p.add("--ro-bind", e.source, e.path)
	case writable:
		if e.named && within(e.source, "/dev") && !within(e.source, "/dev/shm") {
			p.add("--dev-bind", e.source, e.path)
		} else {
			p.add("--bind", e.source, e.path)
		}
	case hidden:
		if e.isFile {
			p.add("--ro-bind-data", p.data(""), e.path)
		} else {
			p.add("--tmpfs", e.path)
		}
	case tmpfs:
		if e.mode != 0 {
			p.add("--perms", "0"+strconv.FormatUint(uint64(e.mode), 8))
		}
		if e.size != 0 {
			p.add("--size", strconv.FormatInt(e.size, 10))
		}
		p.add("--tmpfs", e.path)
	case ownFile:
		// A copy and not a mount, so that git can replace it by rename.
		p.add("--perms", "0644", "--file", p.data(e.source), e.path)
	case symlink:
		p.add("--symlink", e.source, e.path)
	case procfs, devices, mqueue, plainDir:
		p.add("--"+string(e.kind), e.path)
	}
}

// addInit mounts this executable read-only if the sandbox's user could change
// it. The init's descriptor leads to the host's writable mount, and a script
// that begins "#!/proc/self/exe" would get hold of it.
func (v view) addInit(uid int) {
	running, err := os.Stat(reexec.Path)
	if err != nil || ownerOf(running) != uid && running.Mode()&0o022 == 0 {
		return
	}
	path, err := os.Readlink(reexec.Path)
	if err != nil {
		return
	}
	if named, err := os.Stat(path); err == nil && os.SameFile(running, named) {
		v[initByMount] = entry{kind: readOnly, path: initByMount, source: path, isFile: true}
	}
}
