package secret

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/pkg/report"
)

const (
	// maxEntries bounds each list of a Policy, and the hosts of one secret.
	maxEntries    = 64
	maxValueBytes = 16 << 10
)

// Policy is the part of a sandbox's policy that concerns secrets. It has no real value.
type Policy struct {
	// Required and IfSet have entries of the form NAME=HOST[:PORT][,…].
	Required, IfSet []string
	Headers         []string
}

// A rule is one entry of a Policy.
type rule struct {
	Secret
	field fault.Field
	// hostsText is what followed the name.
	hostsText string
}

// Validate refuses a policy that is wrong in any environment.
func (p Policy) Validate() error {
	_, err := p.rules()
	return err
}

// Field returns the first field that names a secret, or fault.None.
func (p Policy) Field() fault.Field {
	switch {
	case len(p.Required) > 0:
		return fault.Secrets
	case len(p.IfSet) > 0:
		return fault.SecretsIfSet
	}
	return fault.None
}

func (p Policy) rules() (rules []rule, err error) {
	for _, list := range []struct {
		field   fault.Field
		entries []string
	}{{fault.Secrets, p.Required}, {fault.SecretsIfSet, p.IfSet}, {fault.SecretHeaders, p.Headers}} {
		if len(list.entries) > maxEntries {
			return nil, fault.Invalid(list.field, "%s: at most %d values are allowed", list.field, maxEntries)
		}
		for _, entry := range list.entries {
			if list.field == fault.SecretHeaders {
				if err := checkHeader(entry); err != nil {
					return nil, fault.Invalid(list.field, "%s: %.60q: %v", list.field, entry, err)
				}
				continue
			}
			r, err := parseRule(list.field, entry)
			if err != nil {
				return nil, err
			}
			rules = append(rules, r)
		}
	}
	return rules, nil
}

// parseRule quotes nothing but a name in its errors, since people put the value itself here by mistake.
func parseRule(field fault.Field, text string) (rule, error) {
	name, hosts, _ := strings.Cut(text, "=")
	if !isVariableName(name) || hosts == "" || strings.Contains(hosts, "=") {
		return rule{}, fault.New(report.CodeInvalid, field, field.String()+" takes a variable's name and the hosts that may be sent its value",
			"write it as in "+field.Is("API_KEY=api.example.com"))
	}
	r := rule{Secret{Name: name}, field, hosts}
	if strings.Count(hosts, ",") >= maxEntries {
		return rule{}, fault.Invalid(field, "%s: at most %d hosts are allowed", field.Is(name), maxEntries)
	}
	for text := range strings.SplitSeq(hosts, ",") {
		host, err := parseHost(strings.TrimSpace(text))
		if err != nil {
			return rule{}, fault.Invalid(field, "%s: invalid host: %v", field.Is(name), err)
		}
		r.Hosts = append(r.Hosts, host)
	}
	return r, nil
}

func isVariableName(name string) bool {
	const digits = "0123456789"
	return name != "" && !strings.Contains(digits, name[:1]) && strings.Trim(name, digits+"_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz") == ""
}

func parseHost(text string) (policy.Target, error) {
	switch {
	case strings.ContainsAny(text, "*@"):
		return policy.Target{}, errors.New("name each host that may be sent the secret, without a wildcard or a set")
	case strings.Contains(text, "/"):
		return policy.Target{}, errors.New("give a host name or one address, without a scheme, path or mask")
	}
	return policy.ParseTarget(text)
}

// Resolve gives each secret its value, and leaves out those of IfSet that have none.
// Entries with one name become one secret. Even with an error, the result has every
// value that was found, so that the caller can conceal them in its account of the error.
func (p Policy) Resolve(getenv func(name string) string) (Config, error) {
	config := Config{Headers: p.Headers}
	rules, err := p.rules()
	for _, r := range rules {
		if r.Value = getenv(r.Name); r.Value == "" && r.field == fault.SecretsIfSet {
			continue
		}
		if err == nil {
			err = r.checkValue()
		}
		i := slices.IndexFunc(config.Secrets, func(s Secret) bool { return s.Name == r.Name })
		if i < 0 {
			i, config.Secrets = len(config.Secrets), append(config.Secrets, Secret{Name: r.Name, Value: r.Value})
		}
		for _, host := range r.Hosts {
			if s := &config.Secrets[i]; !slices.Contains(s.Hosts, host) {
				s.Hosts = append(s.Hosts, host)
			}
		}
	}
	return config, err
}

func (r rule) checkValue() error {
	refuse := func(cause, remedy string) error {
		return fault.New(report.CodeInvalid, r.field, r.field.Is(r.Name)+": "+cause, remedy)
	}
	switch {
	case r.Value == "":
		return refuse("the variable is unset or empty", "export it, or use "+fault.SecretsIfSet.String()+" to go on without it")
	case r.Value == r.hostsText:
		return refuse("the value itself stands where the hosts belong", "write it as in "+r.field.Is(r.Name+"=api.example.com"))
	case len(r.Value) > maxValueBytes:
		return refuse(fmt.Sprintf("the value is longer than %d KiB", maxValueBytes>>10), "")
	case strings.HasSuffix(r.Value, "\r"):
		return refuse("the value ends with a carriage return", "save the file that it came from with Unix line ends")
	case strings.HasPrefix(r.Value, "\ufeff"):
		return refuse("the value begins with a byte order mark", "save the file that it came from without one")
	case !httpguts.ValidHeaderFieldValue(r.Value):
		return refuse("the value has a line break or another control character, which no HTTP header can carry", "")
	}
	return nil
}
