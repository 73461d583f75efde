// Package secret lets a sandbox use credentials that it never holds.
//
// The controller resolves a [Policy] to a [Config], which has the real values, and gives the
// sandbox a [StandIn] for each. The gateway makes a [Keeper] of the Config. It ends TLS for the
// hosts that the Keeper covers, and has [Keeper.Authorize] put the real values into each request.
//
// # Guarantees
//
// A real value is put only into the Authorization header and the API key headers, since
// servers echo many of the others. It is put only into a request for a host of that secret,
// and only if the request's Host agrees with the name that was dialled. The request must go
// over TLS, or else to a loopback address that the secret names. TRACE, which asks a server to
// echo the request, is refused.
//
// The key of the run's certificate authority is used only within [NewKeeper], and is never
// written anywhere.
//
// # Limits
//
// Answers are not searched, so a host that echoes a credential gives it away.
package secret
