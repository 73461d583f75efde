package report

// Sandbox is what the sandbox enforced.
type Sandbox struct {
	BwrapPath    string `json:"bwrap_path"`
	BwrapVersion string `json:"bwrap_version,omitempty"`
	// Namespaces are those that the command did not share with the host.
	Namespaces []string `json:"namespaces"`
	// Mounts is everything that the command could see, parents first.
	Mounts  []Mount `json:"mounts"`
	Network Network `json:"network"`

	// Changed names protected paths that differ after the run: a mount cannot
	// guard one that was absent, or that the host replaced.
	Changed      []Change `json:"changed,omitempty"`
	ChangedTotal int      `json:"changed_total"`
	// Unapplied names the fields of an OCI bundle that were not honoured. None
	// of them weakens isolation.
	Unapplied []string `json:"unapplied,omitempty"`
}

// Mount is one part of a sandbox's file system.
type Mount struct {
	Path string `json:"path"`
	// Kind is "ro" or "rw" for the host's files, or else "hidden", "tmpfs",
	// "file" (written by cgrun), "proc", "dev" or "mqueue".
	Kind string `json:"kind"`
	// Source is the host's path, where it is not Path.
	Source string `json:"source,omitempty"`
}

// Network is what a sandbox could reach.
type Network struct {
	// Mode is "none", "proxy" or "host".
	Mode string `json:"mode"`
	// AbstractSocketsClosed means that the host's abstract Unix sockets were
	// out of reach. With the host's network that takes Linux 6.12.
	AbstractSocketsClosed bool `json:"abstract_sockets_closed"`

	AllowedHosts []string `json:"allowed_hosts,omitempty"`
	// Published ports have the form HOST:SANDBOX.
	Published []string `json:"published,omitempty"`
	// Denied counts the proxy's refusals by host. DeniedTotal counts them all.
	Denied      []Denial `json:"denied,omitempty"`
	DeniedTotal int      `json:"denied_total"`
}

// Denial counts the requests for one host that the proxy refused.
type Denial struct {
	Host  string `json:"host"`
	Count int    `json:"count"`
}

// Change is a protected path that is not as it was before the run.
type Change struct {
	Path string `json:"path"`
	// Kind is "created", "modified" or "removed".
	Kind string `json:"kind"`
}
