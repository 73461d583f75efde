package testhost

// The virtual machines.
const (
	Linux61  = "linux-6.1"
	Linux612 = "linux-6.12"
)

// A Host is a machine of hack/host together with a way to be logged in to it.
type Host struct {
	Name     string
	Machine  string   // empty for the machine that hack/test was started on
	Login    []string // the commands that a test binary is run through
	Features Feature  // what it must have; namespace hosts may get more from the machine's kernel
}

// Has reports whether the host must have all the features.
func (h Host) Has(features Feature) bool { return h.Features&features == features }

// Hosts lists the hosts in the order in which hack/test uses them, the local one first.
func Hosts() []Host {
	const (
		guest   = Disposable | Sudo | Bwrap
		systemd = guest | Systemd
	)
	root := []string{"delegated"}
	// A desktop's terminal lies below the user's manager. An ssh login does not.
	desktop, login := []string{"as-alice", "delegated"}, []string{"as-alice"}
	return []Host{
		{Name: "local"},
		{"no-systemd", "no-systemd", nil, guest | Go | Root | Cgroup | NoSystemd},
		{"systemd-252-root", "systemd-252", root, systemd | Go | Root | Cgroup},
		{"systemd-252-user", "systemd-252", login, systemd | Go | User},
		{"systemd-257-root", "systemd-257", root, systemd | Agents | Go | Root | Cgroup},
		{"systemd-257-user", "systemd-257", desktop, systemd | Agents | Go | User | Cgroup},
		{"linux-6.12-root", Linux612, root, systemd | VM | GroupSignals | Root | Cgroup | Controllers},
		{"linux-6.12-user", Linux612, desktop, systemd | VM | GroupSignals | User | Cgroup | Controllers},
		{"linux-6.1-root", Linux61, root, systemd | VM | NoGroupSignals | Root | Cgroup | Controllers},
		{"linux-6.1-user", Linux61, desktop, systemd | VM | NoGroupSignals | User | Cgroup | Controllers},
	}
}
