package bwrap

import "github.com/cgrun/cgrun/internal/sandbox"

// Policy says what a sandbox may see and reach. The zero value is the default
// sandbox: the system read-only, the working directory writable, and nothing
// else.
//
// A path may be relative to the working directory or begin with "~/". Where
// paths overlap the more specific one wins, whatever the order. A "-" before
// "/", "~/" or "./" marks a path that may be absent. ReadOnly and Hidden also
// take a shell's patterns, with "**" for any number of directories.
type Policy struct {
	// ReadOnly and Writable are the host's paths to show, at the same place.
	ReadOnly []string
	Writable []string
	// Hidden paths look empty and cannot be written.
	Hidden []string
	// Tmpfs directories start empty, and what is written to them vanishes.
	Tmpfs []string
	// Cache keeps ~/.cache and the package managers' downloads from one run to
	// the next, apart from the user's own and from every other project's.
	Cache bool
	// State names further directories in home to keep in that way, such as
	// "~/.config/tool". Each is empty in a project's first run. An entry such as
	// "TOOL_HOME=~/.tool" also sets that variable to the directory.
	State []string
	// Toolchains shows, read-only, the compilers and interpreters that pyenv, uv,
	// pipx, nvm, asdf, mise, rustup and Go have installed for the user, and the
	// active Python environment.
	Toolchains bool
	// Git is GitCommit if empty.
	Git GitAccess

	// Network is NoNetwork if empty, unless a bundle shares the host's.
	Network Network
	// AllowHosts are reached through the gateway, by any TCP client: "example.com",
	// "*.example.com" or an address, optionally with ":port", or a set such as "@npm".
	AllowHosts []string
	// Publish forwards ports of the host's loopback to the sandbox's: "8080",
	// or "8080:3000" for the host's 8080.
	Publish []string

	// Rootfs is a directory that takes the place of the system's directories.
	Rootfs string
	// Bundle is the directory of an OCI bundle, whose config.json takes the
	// place of the default policy.
	Bundle string

	// Secrets are credentials that the command can use but never holds:
	// "NAME=api.example.com", optionally with ":port" and further hosts after
	// commas. The value is that of NAME in the command's Env, or else in this
	// process's environment. The command gets a stand-in in its place. The hosts
	// are allowed, and get the real value in requests that carry the stand-in.
	Secrets []string
	// SecretsIfSet are like Secrets, but one whose variable is unset or empty is
	// skipped, with its hosts, and not refused.
	SecretsIfSet []string
	// SecretHeaders name further HTTP headers in which a stand-in is replaced,
	// beside Authorization and the usual ones for API keys.
	SecretHeaders []string

	// Forward leads ports of the sandbox's localhost outside: "5432" to the same
	// port of the host's, and "5432:db.example.com:6432" to another address.
	Forward []string
	// SSHAgent lets the command use the agent that SSH_AUTH_SOCK names in this
	// process's environment, and gives it a copy of the user's known hosts.
	SSHAgent bool
}

// GitAccess is what a sandbox may do to the repository it works in.
type GitAccess = sandbox.GitAccess

const (
	// GitCommit allows commits, and protects hooks and configuration.
	GitCommit GitAccess = sandbox.GitCommit
	// GitReadOnly protects the whole repository.
	GitReadOnly GitAccess = sandbox.GitReadOnly
)

// Network is the network that a sandbox is in.
type Network = sandbox.Network

const (
	// NoNetwork is a network namespace with nothing but its own loopback.
	NoNetwork Network = sandbox.NoNetwork
	// HostNetwork is the caller's own.
	HostNetwork Network = sandbox.HostNetwork
)

// HarmlessVariables returns the names of the variables that a sandboxed command
// inherits when it is given no environment of its own.
func HarmlessVariables() []string { return sandbox.HarmlessVariables() }
