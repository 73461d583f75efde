package secret

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// An Interceptor puts real values into requests. A nil Interceptor has no secrets.
type Interceptor struct {
	secrets []Secret
	headers []string

	authority    []byte
	certificates map[string]*tls.Certificate
	roots        func() *x509.CertPool

	// requests has one element for each request that is being served.
	requests chan struct{}
	buffers  bufferPool
}

// New makes the certificate authority of one run. It returns nil if config has no secret.
func New(config Config) (*Interceptor, error) {
	if len(config.Secrets) == 0 {
		return nil, nil //nolint:nilnil // A nil Interceptor is usable.
	}
	i := &Interceptor{secrets: config.Secrets, headers: usualHeaders(), requests: make(chan struct{}, maxRequests)}
	for _, name := range config.Headers {
		if name = http.CanonicalHeaderKey(name); !slices.Contains(i.headers, name) {
			i.headers = append(i.headers, name)
		}
	}
	// Reading the system's certificates is slow, so it waits for the first connection.
	i.roots = sync.OnceValue(func() *x509.CertPool {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM(config.Roots)
		return pool
	})
	var err error
	if i.authority, i.certificates, err = issueCertificates(config.Secrets); err != nil {
		return nil, fmt.Errorf("make the run's certificates: %w", err)
	}
	return i, nil
}

// Certificate returns the PEM certificate that the sandbox's programs must trust.
func (i *Interceptor) Certificate() []byte {
	if i == nil {
		return nil
	}
	return i.authority
}

// Covers reports whether any secret is for target.
func (i *Interceptor) Covers(target Host) bool {
	return i != nil && slices.ContainsFunc(i.secrets, func(s Secret) bool { return s.isFor(target) })
}

// Plain puts the secrets into a request that is about to be sent to target without
// TLS. After an error the request must not be sent.
func (i *Interceptor) Plain(r *http.Request, target Host) error {
	if !i.Covers(target) {
		return nil
	}
	return i.authorize(r, target, false)
}

var errWrongHost = errors.New("the request names another host")

// authorize puts the secrets into a request for target, or says why it must not be sent.
func (i *Interceptor) authorize(r *http.Request, target Host, encrypted bool) error {
	// A request target such as "x:http://other/" is read as opaque, and would be sent on
	// as an absolute URL, which a server believes rather than Host.
	if !agrees(r.Host, target) || r.URL.Opaque != "" {
		return fmt.Errorf("%w than %s, which has a secret", errWrongHost, target.Name)
	}
	methods := []string{r.Method}
	for _, name := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		methods = append(methods, r.Header[name]...)
	}
	for _, method := range methods {
		// TRACE and TRACK echo the request, and CONNECT would lead on to another host.
		if method = strings.ToUpper(method); method == http.MethodTrace || method == "TRACK" || method == http.MethodConnect {
			return fmt.Errorf("%s is not sent to %s, which has a secret", method, target.Name)
		}
	}
	if encrypted || target.isLoopback() {
		i.insertSecrets(r.Header, target)
	} else if i.insertSecrets(r.Header.Clone(), target) {
		return fmt.Errorf("a secret is not sent to %s in the clear; use https, or for a server on this machine name its loopback address", target.Name)
	}
	return nil
}

// agrees reports whether the value of a Host header names target.
func agrees(header string, target Host) bool {
	authority := url.URL{Host: header}
	name := strings.ToLower(strings.TrimSuffix(authority.Hostname(), "."))
	if addr, err := netip.ParseAddr(name); err == nil {
		name = addr.Unmap().String()
	}
	return name == target.Name && (authority.Port() == "" || authority.Port() == strconv.Itoa(int(target.Port)))
}
