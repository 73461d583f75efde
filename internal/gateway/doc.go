// Package gateway is the process that carries the connections of a sandbox which has no
// network of its own. It runs outside the sandbox, as the sandbox's user, with no
// capability, and cannot be traced. Package network starts it.
//
// A socket stays in the network namespace that it was made in, whoever holds it. So the
// sandbox's init makes sockets and hands them out, and the gateway listens on them:
//
//	proxy.go      an HTTP proxy, for clients that honour http_proxy
//	resolver.go   a DNS server, which gives each allowed name a stand-in address
//	redirect.go   one listener for all connections to stand-in and allowed addresses
//	tunnel.go     forwarded ports, and the way in for published ones
//
// # Guarantees
//
// A name that no rule allows is never looked up, so DNS carries nothing out. The gateway
// resolves an allowed name once for each connection, and dials the addresses that it
// checked. Loopback, link-local, private and other special addresses are refused unless a
// rule names that very address. A reset on one side is a reset on the other.
//
// # Limits
//
// The gateway does not look inside a tunnel, so an allowed host can be sent anything, and a
// server that hosts other sites can be asked for them. An upstream proxy is given the name
// and resolves it again: the address rules then hold only as far as this host's resolver
// gives the same answer.
package gateway
