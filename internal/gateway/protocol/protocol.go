// Package protocol lists what a gateway says to the two processes that it talks to: the
// controller, which starts it, and the sandbox's init, which makes its sockets.
//
//	controller                    gateway
//	Order{Setup} + listeners  →
//	                          ←   Notice{Ready}
//	                          ←   Notice{Attached}, before the command may start
//	                          ←   Notice{Denied}, at any time
//	Order{Rules} or Order{}   →
//	                          ←   Notice{Traffic}
//	Order{Finish}             →
//	                          ←   Notice{Traffic}, and the gateway exits
//
// The gateway also exits as soon as the controller's socket is closed.
package protocol

import (
	"time"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/internal/gateway/secret"
	"github.com/cgrun/cgrun/pkg/pidfdgroup"
	"github.com/cgrun/cgrun/pkg/report"
)

// Role is a gateway's argv[0]. The run's id follows, if there is one.
const Role = "cgrun-gateway"

// The descriptors that a gateway starts with.
const (
	// ControllerFD carries Orders and Notices.
	ControllerFD = 3 + iota
	// InitFD carries SocketRequests and their answers.
	InitFD
)

// Addresses in the sandbox.
const (
	// ResolverAddress is where the gateway answers DNS queries.
	ResolverAddress = "127.0.0.1"
	// OwnAddress is the sandbox's, beside loopback. Without one, getaddrinfo concludes
	// that the machine has no IPv4.
	OwnAddress = "198.18.0.1"
)

// OtherHosts stands for the hosts that are too many to count by name.
const OtherHosts = "*"

// Order is a message from the controller. An empty one only asks for the Traffic.
type Order struct {
	// Number comes back in the answer.
	Number int
	Setup  *Setup `json:",omitempty"`
	// Rules replaces the allowed hosts.
	Rules *[]string `json:",omitempty"`
	// Finish says that the sandbox is empty, and how long the gateway may go on to deliver
	// what was written there.
	Finish *time.Duration `json:",omitempty"`
}

// Setup is the first order. It comes with a listener for each of Publish.
type Setup struct {
	// User, if set, is who the gateway must become.
	User *pidfdgroup.Credential
	// Env has the caller's variables that say which certificates to trust.
	Env      []string
	Upstream policy.Upstream
	// Names says what the user calls the list of rules, which a denial mentions.
	Names fault.Names
	// Secrets has the real values. They travel nowhere else.
	Secrets secret.Config

	// ProxyPort is 0 if nothing may leave the sandbox. It then has no resolver either.
	ProxyPort uint16
	Rules     []string
	Forward   []policy.Forward
	Publish   []policy.Publish
}

// Notice is a message from the gateway, with one field set.
type Notice struct {
	Ready    *Ready    `json:",omitempty"`
	Attached *Attached `json:",omitempty"`
	Denied   *Denied   `json:",omitempty"`
	Traffic  *Traffic  `json:",omitempty"`
}

// Ready says that the gateway has taken its Setup.
type Ready struct {
	// Authority is the PEM certificate of the run's authority, if there are secrets.
	Authority []byte `json:",omitempty"`
}

// Attached says that the gateway listens in the sandbox.
type Attached struct {
	// ProxyOnly, if set, is why only clients of the proxy have a network.
	ProxyOnly string
}

// Denied counts refusals of one host since the last such notice.
type Denied struct {
	Host string
	// Missing is the rule that would have allowed the latest.
	Missing string
	Count   int
}

// Traffic is what has left the sandbox so far.
type Traffic struct {
	// Order is the number of the order that this answers. Refused is why its Rules were not applied.
	Order   int
	Refused string
	Hosts   []report.HostTraffic
	// Undelivered has a host for each connection that was cut by the end of a Finish.
	Undelivered []string
}

// A SocketRequest asks the init for a socket of the sandbox's network. The answer is an
// errno, or 0 with the socket. The init starts no command before a request with Done or
// Failure, which gets no answer.
type SocketRequest struct {
	Family, Type, Protocol int
	Done                   bool   `json:",omitempty"`
	Failure                string `json:",omitempty"`
}
