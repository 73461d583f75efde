package secret

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/cgrun/cgrun/internal/gateway/policy"
)

// A Keeper holds the real values and the run's certificates. A nil Keeper has no secrets.
type Keeper struct {
	secrets []Secret
	headers []string

	authority    []byte
	certificates map[string]*tls.Certificate
	roots        func() *x509.CertPool
}

// NewKeeper makes the certificate authority of one run. It returns nil if config has no secret.
func NewKeeper(config Config) (*Keeper, error) {
	if len(config.Secrets) == 0 {
		return nil, nil //nolint:nilnil // A nil Keeper is usable.
	}
	k := &Keeper{secrets: config.Secrets, headers: usualHeaders()}
	for _, name := range config.Headers {
		if name = http.CanonicalHeaderKey(name); !slices.Contains(k.headers, name) {
			k.headers = append(k.headers, name)
		}
	}
	// Parsing a system's certificates is slow, so it waits for the first connection.
	k.roots = sync.OnceValue(func() *x509.CertPool {
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM(config.Roots)
		return pool
	})
	var err error
	if k.authority, k.certificates, err = issueCertificates(config.Secrets); err != nil {
		return nil, fmt.Errorf("make the run's certificates: %w", err)
	}
	return k, nil
}

// Authority returns the PEM certificate that the sandbox's programs must trust.
func (k *Keeper) Authority() []byte {
	if k == nil {
		return nil
	}
	return k.authority
}

// Covers reports whether any secret is for t.
func (k *Keeper) Covers(t policy.Target) bool {
	return k != nil && slices.ContainsFunc(k.secrets, func(s Secret) bool { return s.isFor(t) })
}

// Certificate returns what to show a client in place of a covered host's own certificate.
func (k *Keeper) Certificate(t policy.Target) tls.Certificate { return *k.certificates[t.Host] }

// Roots returns the authorities by which to verify t, or nil for the system's if no secret is for t.
func (k *Keeper) Roots(t policy.Target) *x509.CertPool {
	if !k.Covers(t) {
		return nil
	}
	return k.roots()
}

// ErrWrongHost is wrapped by the refusal of a request whose Host is not the one that was dialled.
var ErrWrongHost = errors.New("the request names another host")

// Authorize puts the secrets into a request that is about to be sent to t, or says why it
// must not be sent. encrypted promises that it will go over TLS, verified by Roots.
func (k *Keeper) Authorize(r *http.Request, t policy.Target, encrypted bool) error {
	if !k.Covers(t) {
		return nil
	}
	// A request target such as "x:http://other/" is read as opaque, and would be sent on
	// as an absolute URL, which a server believes rather than Host.
	named, err := policy.ParseTarget(r.Host)
	if err != nil || named.Host != t.Host || named.Port != 0 && named.Port != t.Port || r.URL.Opaque != "" {
		return fmt.Errorf("%w than %s, which has a secret", ErrWrongHost, t.Host)
	}
	methods := []string{r.Method}
	for _, name := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		methods = append(methods, r.Header[name]...)
	}
	for _, method := range methods {
		// TRACE and TRACK echo the request, and CONNECT would lead on to another host.
		if method = strings.ToUpper(method); method == http.MethodTrace || method == "TRACK" || method == http.MethodConnect {
			return fmt.Errorf("%s is not sent to %s, which has a secret", method, t.Host)
		}
	}
	if !k.insertSecrets(r.Header, t) {
		return nil
	}
	if !encrypted && !t.Addr.IsLoopback() {
		clear(r.Header)
		return fmt.Errorf("a secret is not sent to %s in the clear; use https, or for a server on this machine name its loopback address", t.Host)
	}
	// Some servers take these for the request's Host.
	r.Header.Del("Forwarded")
	r.Header.Del("X-Forwarded-Host")
	return nil
}
