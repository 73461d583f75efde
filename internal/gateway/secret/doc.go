// Package secret lets a sandbox use credentials that it never holds.
//
// The sandbox has a [StandIn] in place of each secret. The gateway hands an
// [Interceptor] the connections to the hosts that have a secret. The Interceptor
// ends their TLS with a certificate authority that it made itself, and sends each
// request on with the real value where the stand-in was.
//
// # Guarantees
//
// A real value is put only into the Authorization header and the API key headers,
// since servers echo many of the others. It is sent only to a host of that secret,
// and only if the request's Host agrees with the name that was dialled. It is sent
// over TLS, after the server's certificate is verified, or else in the clear to a
// loopback address that the secret names. Redirects are passed back to the client
// and never followed. TRACE, which asks a server to echo the request, is refused.
//
// The authority's key is used only within [New], and is never written anywhere.
//
// # Limits
//
// Replies are not searched, so a host that echoes a credential gives it away. A
// client cannot present a certificate of its own, or speak anything but HTTP
// within TLS. 256 requests are served at once, and a request's head may take 64 KiB.
package secret
