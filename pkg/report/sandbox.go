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
	// Git says what became of the sandbox's changes to git's own files. It has
	// at most 100 entries, the most serious first.
	Git []GitChange `json:"git,omitempty"`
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

	// AllowedHosts are the rules now in force, with the members of a set in its place.
	AllowedHosts []string `json:"allowed_hosts,omitempty"`
	// Forwarded ports have the form SANDBOX:HOST:PORT.
	Forwarded []string `json:"forwarded,omitempty"`
	// Published ports have the form HOST:SANDBOX.
	Published []string `json:"published,omitempty"`
	// Secrets have the form NAME=HOST[,HOST…], and never a value.
	Secrets []string `json:"secrets,omitempty"`
	// ProxyOnly, if set, is why only programs that honour the proxy variables could
	// reach the allowed hosts.
	ProxyOnly string `json:"proxy_only,omitempty"`

	// Traffic has the first 100 hosts that were reached, and "*" for all others.
	Traffic []HostTraffic `json:"traffic,omitempty"`
	// Denied counts the gateway's refusals for the first 100 hosts. DeniedTotal counts
	// them all.
	Denied      []Denial `json:"denied,omitempty"`
	DeniedTotal int      `json:"denied_total"`
	// Undelivered names the hosts that did not get all that was sent to them before
	// the run ended.
	Undelivered []string `json:"undelivered,omitempty"`
	// GatewayError is set if the gateway was lost. The sandbox had no network from then
	// on, and the counts are incomplete.
	GatewayError string `json:"gateway_error,omitempty"`
}

// HostTraffic counts what passed between the sandbox and one host.
type HostTraffic struct {
	Host          string `json:"host"`
	Connections   int64  `json:"connections"`
	SentBytes     int64  `json:"sent_bytes"`
	ReceivedBytes int64  `json:"received_bytes"`
}

// Denial counts the lookups of one host, and the connections to it, that the gateway refused.
type Denial struct {
	Host  string `json:"host"`
	Count int    `json:"count"`
	// MissingRule would have allowed the latest, if Host alone is not that rule.
	MissingRule string `json:"missing_rule,omitempty"`
}

// Change is a protected path that is not as it was before the run.
type Change struct {
	Path string `json:"path"`
	// Kind is "created", "modified" or "removed".
	Kind string `json:"kind"`
}

// GitChange is a change that a sandbox made to git's own files.
type GitChange struct {
	Path string `json:"path"`
	// Key is the setting, if the change is to one setting in that file.
	Key string `json:"key,omitempty"`
	// Action is "disabled" for what git could have run outside the sandbox,
	// "lost" for a worktree that vanished with it, and otherwise "dropped" or "kept".
	Action string `json:"action"`
}
