// Package gateway carries the connections of a sandbox that has no network of
// its own. It is an HTTP and CONNECT proxy that reaches only allowed hosts, and a
// forwarder for published ports.
//
// The caller supplies the listeners, made in whichever network namespace they
// belong to.
//
// # Guarantees
//
// A name that no rule allows is never looked up, so DNS carries nothing out.
// The proxy resolves an allowed name once and dials the addresses it checked.
// Loopback, link-local, private and other special addresses are refused unless
// a rule names that very address. Each connection carries one request or one
// tunnel. A denial is a 403 that names the rule to add.
//
// # Limits
//
// A listener serves 256 connections at once. A request's head may take 64 KiB
// and 30 seconds. Denials are counted by name for the first 100 hosts.
//
// The proxy does not look inside a tunnel, so an allowed host can be sent
// anything, and a server that hosts other sites can be asked for them. An
// upstream proxy is given the name and resolves it again: the address rules
// then hold only as far as this host's resolver gives the same answer.
//
// The package links neither net/http nor crypto/tls, whose initialisers and
// pages every run would pay for. An upstream proxy must therefore be http://.
package gateway
