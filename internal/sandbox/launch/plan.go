package launch

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/linux/reexec"
	"github.com/cgrun/cgrun/internal/sandbox/gitreview"
	"github.com/cgrun/cgrun/internal/sandbox/hostfs"
	"github.com/cgrun/cgrun/internal/sandbox/pid1"
	"github.com/cgrun/cgrun/internal/sandbox/seccomp"
	"github.com/cgrun/cgrun/internal/sandbox/view"
	"github.com/cgrun/cgrun/internal/sandbox/watch"
	"github.com/cgrun/cgrun/pkg/report"
)

// The descriptors that bwrap reads. They follow those that the init inherits.
const (
	optionsFD = pid1.ExecutableFD + 1 + iota
	firstDataFD
)

// Plan is all that Launch needs, and can be sent to another process.
type Plan struct {
	Bwrap   string
	Options []string
	// CgroupMounts are left out of Options until the launch.
	CgroupMounts []cgroupMount
	// Data has the content of the files that Options refer to, from firstDataFD up.
	Data     []string
	InitPath string
	Settings pid1.Settings
	// Rlimits apply to every command.
	Rlimits map[int]unix.Rlimit
	// Protected is the state of the protected paths before the run.
	Protected watch.Baseline
	// Git is the state of the repositories before the run.
	Git gitreview.Review

	// dataAt has the index in Data of each file that is the sandbox's own. It is not sent.
	dataAt map[string]int
}

// SetContent replaces the content of a file that is the sandbox's own.
func (p *Plan) SetContent(path, content string) {
	if i, ok := p.dataAt[path]; ok {
		p.Data[i] = content
	}
}

// Finish does what is due once the sandbox has ended: it compares the protected paths, and
// reviews the repositories. It adds the results to record, and returns the warnings.
// If provisional is set, another process may call it again later.
func (p *Plan) Finish(record *report.Sandbox, provisional bool) []string {
	// The comparison comes first, so that it does not see the review's own changes.
	return append(p.Protected.Compare(p.Git.User, record), p.Git.Close(record, provisional)...)
}

// Namespaces returns the names of the namespaces that a sandbox has of its own.
func Namespaces(hostNetwork bool) []string {
	names := []string{"user", "mount", "pid", "ipc", "uts", "cgroup"}
	if !hostNetwork {
		names = append(names, "net")
	}
	return names
}

// Identity is who the commands are within the sandbox. The zero value keeps the
// ids and the host name from outside, and has no capability.
type Identity struct {
	UID, GID     *uint32
	Hostname     string
	Capabilities []string
}

// NewPlan returns a plan with bwrap's options for a finished view.
//
// Two usual options of bwrap are left out on purpose. Its die-with-parent follows
// a thread and not a process, and would cut the grace period short. Its
// new-session is not needed, since each command's gate starts a session.
func NewPlan(bwrap Bwrap, v view.View, namespaces []string, id Identity) (Plan, error) {
	filter, err := seccomp.Default()
	if err != nil {
		return Plan{}, fault.New(report.CodeUnavailable, fault.Sandbox, err.Error(), "")
	}
	p := Plan{Bwrap: bwrap.Path, InitPath: pid1.PathByDescriptor, dataAt: map[string]int{}}
	for _, name := range namespaces {
		if name != "mount" {
			p.addOptions("--unshare-" + name)
		}
	}
	p.addOptions("--as-pid-1", "--cap-drop", "ALL", "--chdir", "/", "--seccomp", p.data(filter))
	p.addIdentity(id)
	for _, variable := range reexec.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		p.addOptions("--setenv", name, value)
	}
	if _, ok := v[pid1.PathByMount]; ok {
		p.InitPath = pid1.PathByMount
	}
	entries := v.Sorted()
	for _, e := range entries {
		p.addEntry(e)
	}
	for _, e := range entries {
		if e.RemountReadOnly && e.Kind != view.OwnFile || e.Kind == view.Hidden && !e.IsFile {
			p.addOptions("--remount-ro", e.Path)
		}
	}
	if !v["/"].Kind.IsMount() {
		p.addOptions("--remount-ro", "/")
	}
	return p, nil
}

func (p *Plan) addIdentity(id Identity) {
	for _, name := range id.Capabilities {
		p.addOptions("--cap-add", name)
	}
	if id.UID != nil && id.GID != nil {
		p.addOptions("--uid", strconv.Itoa(int(*id.UID)), "--gid", strconv.Itoa(int(*id.GID)))
	}
	if id.Hostname != "" {
		p.addOptions("--hostname", id.Hostname)
	}
}

func (p *Plan) addOptions(options ...string) { p.Options = append(p.Options, options...) }

// data returns the descriptor from which bwrap will read content.
func (p *Plan) data(content string) string {
	p.Data = append(p.Data, content)
	return strconv.Itoa(firstDataFD + len(p.Data) - 1)
}

func (p *Plan) addEntry(e view.Entry) {
	switch e.Kind {
	case view.ReadOnly:
		p.addOptions("--ro-bind", e.Source, e.Path)
	case view.Writable:
		if e.Devices {
			p.addOptions("--dev-bind", e.Source, e.Path)
		} else {
			p.addOptions("--bind", e.Source, e.Path)
		}
	case view.Hidden:
		if e.IsFile {
			p.addOptions("--ro-bind-data", p.data(""), e.Path)
		} else {
			p.addOptions("--tmpfs", e.Path)
		}
	case view.Tmpfs:
		if e.Mode != 0 {
			p.addOptions("--perms", "0"+strconv.FormatUint(uint64(e.Mode), 8))
		}
		if e.Size != 0 {
			p.addOptions("--size", strconv.FormatInt(e.Size, 10))
		}
		p.addOptions("--tmpfs", e.Path)
	case view.OwnFile:
		// Unless it is read-only it is a copy and not a mount, so that git can replace it by rename.
		how := "--file"
		if e.RemountReadOnly {
			how = "--ro-bind-data"
		}
		p.dataAt[e.Path] = len(p.Data)
		p.addOptions("--perms", "0644", how, p.data(e.Source), e.Path)
	case view.Cgroup:
		p.CgroupMounts = append(p.CgroupMounts, cgroupMount{len(p.Options), e.Path})
	case view.Symlink:
		p.addOptions("--symlink", e.Source, e.Path)
	case view.Proc, view.Dev, view.Mqueue, view.Dir:
		p.addOptions("--"+string(e.Kind), e.Path)
	}
}

// AddInitMount adds this executable to a view, read-only, if the sandbox's user
// could change it. Started by its descriptor, the init would run from the host's
// writable mount, and a script that begins "#!/proc/self/exe" could open it there.
func AddInitMount(v view.View, uid int) {
	running, err := os.Stat(reexec.Path)
	if err != nil || hostfs.Owner(running) != uid && running.Mode()&0o022 == 0 {
		return
	}
	path, err := os.Readlink(reexec.Path)
	if err != nil {
		return
	}
	if named, err := os.Stat(path); err == nil && os.SameFile(running, named) {
		v[pid1.PathByMount] = view.Entry{Kind: view.ReadOnly, Path: pid1.PathByMount, Source: path, IsFile: true}
	}
}
