package secret

import (
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/cgrun/cgrun/internal/gateway/policy"
)

// Config is all that a Keeper needs to know. It has the real values, so it
// must never be stored or printed.
type Config struct {
	Secrets []Secret
	// Headers are further headers in which a stand-in is replaced. Each has passed checkHeader.
	Headers []string
	// Roots are the PEM certificates by which the secrets' hosts are verified.
	Roots []byte
}

// A Secret is a credential, and the hosts that may be sent it.
type Secret struct {
	Name, Value string
	// A port of 0 stands for every port.
	Hosts []policy.Target
}

// Rule returns the name and the hosts as a Policy has them, without the value.
func (s Secret) Rule() string {
	var hosts []string
	for _, host := range s.Hosts {
		hosts = append(hosts, host.String())
	}
	return s.Name + "=" + strings.Join(hosts, ",")
}

func (s Secret) isFor(t policy.Target) bool {
	return slices.ContainsFunc(s.Hosts, func(h policy.Target) bool { return h.Host == t.Host && (h.Port == 0 || h.Port == t.Port) })
}

// StandIn returns what the sandbox has in place of the secret with this name.
//
// It is of no use outside the sandbox, so it need not be hard to guess. It is the same
// in every run, so that a program which saves its key still works in the next one.
// A name has no hyphen, so no stand-in is part of another.
func StandIn(name string) string { return "cgrun-stand-in-" + name + "-not-a-secret" }

func usualHeaders() []string {
	return []string{"Authorization", "Api-Key", "Apikey", "Private-Token", "X-Api-Key", "X-Auth-Token", "X-Goog-Api-Key"}
}

// checkHeader refuses a header that cannot be in Config.Headers.
func checkHeader(name string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		return errors.New("not the name of a header")
	}
	name = http.CanonicalHeaderKey(name)
	isPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	if slices.ContainsFunc([]string{"Accept", "Access-Control-", "Content-", "Proxy-", "Sec-", "X-Forwarded-"}, isPrefix) || slices.Contains([]string{
		"Connection", "Expect", "Forwarded", "Host", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
		"Origin", "Range", "Referer", "Traceparent", "User-Agent", "Via", "X-Correlation-Id", "X-Request-Id",
	}, name) {
		return errors.New("servers route by this header, log it or echo it, so it cannot carry a secret")
	}
	return nil
}

// maxReplacements is enough for a user name and a password. Without a bound, a short
// request that repeats a stand-in could grow to many megabytes.
const maxReplacements = 2

// insertSecrets replaces the stand-ins of target's secrets in a request's header, and
// reports whether it found any. Of a header that is repeated, only the first counts.
func (k *Keeper) insertSecrets(header http.Header, target policy.Target) (found bool) {
	replace := func(text string) string {
		for _, s := range k.secrets {
			if s.isFor(target) {
				text = strings.Replace(text, StandIn(s.Name), s.Value, maxReplacements)
			}
		}
		return text
	}
	for _, name := range k.headers {
		values := header[name]
		if len(values) == 0 {
			continue
		}
		replaced := replace(values[0])
		if credentials, ok := decodeBasic(values[0]); ok {
			if withSecrets := replace(credentials); withSecrets != credentials {
				replaced = "Basic " + base64.StdEncoding.EncodeToString([]byte(withSecrets))
			}
		}
		found, values[0] = found || replaced != values[0], replaced
	}
	return found
}

// decodeBasic returns the "user:password" in a header's value. Unlike
// http.Request.BasicAuth it accepts a key with no colon, as some APIs want it.
func decodeBasic(value string) (credentials string, ok bool) {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return "", false
	}
	decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	return string(decoded), err == nil
}
