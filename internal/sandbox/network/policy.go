package network

import (
	"fmt"
	"slices"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/gateway/policy"
	"github.com/cgrun/cgrun/pkg/report"
)

// Policy is the part of a sandbox's policy that concerns the network.
type Policy struct {
	// Host shares the host's network. The other fields are then empty.
	Host                         bool
	AllowHosts, Forward, Publish []string
}

// Validate refuses a malformed host or port.
func (p Policy) Validate() error {
	_, err := p.parse()
	return err
}

type parsedPolicy struct {
	rules     policy.Rules
	forwarded []policy.Forward
	published []policy.Publish
}

func (p Policy) parse() (parsed parsedPolicy, err error) {
	if parsed.rules, err = policy.ParseRules(p.AllowHosts); err != nil {
		return parsed, invalid(fault.AllowHosts, err)
	}
	if parsed.published, err = parseEach(p.Publish, policy.ParsePublish); err != nil {
		return parsed, invalid(fault.Publish, err)
	}
	if parsed.forwarded, err = parseEach(p.Forward, policy.ParseForward); err != nil {
		return parsed, invalid(fault.Forward, err)
	}
	for i, f := range parsed.forwarded {
		if (parsedPolicy{forwarded: parsed.forwarded[:i], published: parsed.published}).usesPort(f.Port) {
			return parsed, invalid(fault.Forward, fmt.Errorf("port %d of the sandbox is already forwarded or published", f.Port))
		}
	}
	return parsed, nil
}

// parseEach leaves out repeated values.
func parseEach[T comparable](texts []string, parse func(string) (T, error)) (values []T, _ error) {
	if len(texts) > policy.MaxRules {
		return nil, fmt.Errorf("at most %d values are allowed", policy.MaxRules)
	}
	for _, text := range texts {
		value, err := parse(text)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values, nil
}

// usesPort reports whether a port of the sandbox is forwarded or published.
func (p parsedPolicy) usesPort(port uint16) bool {
	return slices.ContainsFunc(p.forwarded, func(f policy.Forward) bool { return f.Port == port }) ||
		slices.ContainsFunc(p.published, func(pair policy.Publish) bool { return pair.Port == port })
}

func invalid(field fault.Field, err error) error {
	return fault.New(report.CodeInvalid, field, field.String()+": "+err.Error(), "")
}
