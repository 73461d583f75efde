package scope

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unsafe"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/manager"
	"github.com/cgrun/cgrun/pkg/report"
)

func (o *Options) setUnitProperty(name, value string) error {
	value = strings.TrimSpace(value)
	kept := slices.Clone(o.Properties)
	if value == "" || name == "DevicePolicy" || name == "IPAccounting" {
		kept = slices.DeleteFunc(kept, func(old string) bool { return strings.HasPrefix(old, name+"=") })
	}
	if on, err := parseBool(value); name == "IPAccounting" && err == nil && !on || name == "DevicePolicy" && value == "auto" {
		value = ""
	}
	if value != "" {
		if _, err := unitProperty(name + "=" + value); err != nil {
			return err
		}
		kept = append(kept, name+"="+value)
	}
	o.Properties = kept
	return nil
}

// unitProperties checks the assignments that go to systemd, which include the
// device rules of an OCI document.
func (o Options) unitProperties() ([]string, error) {
	properties, err := deviceProperties(o.Limits.Resources.Devices)
	properties = append(properties, o.Properties...)
	for _, assignment := range properties {
		if _, failure := unitProperty(assignment); failure != nil && err == nil {
			err = fmt.Errorf("%.80q: %w", assignment, failure)
		}
	}
	return properties, err
}

// unitProperty gives an assignment the type that it has on the bus.
func unitProperty(assignment string) (manager.Property, error) {
	name, value, _ := strings.Cut(assignment, "=")
	switch name {
	case "IPAddressAllow", "IPAddressDeny":
		prefixes, err := parsePrefixes(value)
		return manager.NewProperty(name, prefixes), err
	case "IPAccounting":
		on, err := parseBool(value)
		return manager.NewProperty(name, on), err
	case "DevicePolicy":
		if !among("auto closed strict", value) {
			return manager.Property{}, fmt.Errorf("%q is not auto, closed or strict", value)
		}
		return manager.NewProperty(name, value), nil
	case "DeviceAllow":
		device, access, _ := strings.Cut(value, " ")
		kind, _, _ := strings.Cut(device, "-")
		if !strings.HasPrefix(device, "/dev/") && kind != "char" && kind != "block" || strings.Trim(access, "rwm ") != "" {
			return manager.Property{}, fmt.Errorf("%q is not a device and its access, as in \"/dev/null rw\"", value)
		}
		device, err := unitDevice(device)
		return manager.NewProperty(name, []struct{ Device, Access string }{{device, strings.TrimSpace(access)}}), err
	case "BindsTo", "After", "PartOf":
		names := strings.Fields(value)
		for _, unit := range names {
			if !manager.HasUnitType(unit) || strings.ContainsFunc(unit, func(r rune) bool { return r != '@' && !manager.IsUnitChar(r) }) {
				return manager.Property{}, fmt.Errorf("%q is not a unit's name, such as db.service", unit)
			}
		}
		return manager.NewProperty(name, names), nil
	}
	return manager.Property{}, fault.New(report.CodeInvalid, fault.Properties, "this is no property of the unit itself", "pass it to SetProperty")
}

type addressPrefix struct {
	Family  int32
	Address []byte
	Length  uint32
}

func parsePrefixes(text string) (prefixes []addressPrefix, err error) {
	named := map[string]string{
		"any":        "0.0.0.0/0 ::/0",
		"localhost":  "127.0.0.0/8 ::1/128",
		"link-local": "169.254.0.0/16 fe80::/64",
		"multicast":  "224.0.0.0/4 ff00::/8",
	}
	for word := range strings.FieldsSeq(text) {
		for item := range strings.FieldsSeq(cmp.Or(named[word], word)) {
			prefix, err := netip.ParsePrefix(item)
			if address, failure := netip.ParseAddr(item); failure == nil {
				prefix, err = address.Prefix(address.BitLen())
			}
			if err != nil {
				return nil, fmt.Errorf("%q is not an address, a network, any, localhost, link-local or multicast", word)
			}
			family := int32(unix.AF_INET6)
			if prefix.Addr().Is4() {
				family = unix.AF_INET
			}
			prefixes = append(prefixes, addressPrefix{family, prefix.Masked().Addr().AsSlice(), uint32(prefix.Bits())})
		}
	}
	return prefixes, nil
}

// deviceProperties converts OCI device rules, of which the last to match
// decides. systemd can only deny all and then allow some. Its "closed" keeps
// the standard devices, as every OCI runtime does.
func deviceProperties(rules []specs.LinuxDeviceCgroup) (properties []string, err error) {
	for _, rule := range rules {
		anyNumber := func(n *int64) bool { return n == nil || *n < 0 }
		access := cmp.Or(rule.Access, "rwm")
		kind := map[string]string{"c": "char", "b": "block"}[rule.Type]
		every := among("a", cmp.Or(rule.Type, "a")) && anyNumber(rule.Major) && anyNumber(rule.Minor) && len(access) == len("rwm")
		switch {
		case every && rule.Allow:
			properties = nil
		case every:
			properties = []string{"DevicePolicy=closed"}
		case rule.Allow && properties == nil:
		case !rule.Allow, kind == "", anyNumber(rule.Major) && !anyNumber(rule.Minor):
			return nil, fault.New(report.CodeCannotEnforce, fault.Resources, "resources: systemd cannot express these device rules",
				`deny everything first, then allow devices of type "c" or "b"`)
		case anyNumber(rule.Major):
			properties = append(properties, fmt.Sprintf("DeviceAllow=%s-* %s", kind, access))
		case anyNumber(rule.Minor):
			properties = append(properties, fmt.Sprintf("DeviceAllow=%s-%d %s", kind, *rule.Major, access))
		default:
			properties = append(properties, fmt.Sprintf("DeviceAllow=/dev/%s/%d:%d %s", kind, *rule.Major, *rule.Minor, access))
		}
	}
	return properties, nil
}

// firstFilter names the first property that takes a BPF program, or is "".
func firstFilter(properties []string) string {
	for _, assignment := range properties {
		if name, _, _ := strings.Cut(assignment, "="); among(filterProperties, name) {
			return name
		}
	}
	return ""
}

// verifyFilters checks that systemd attached its programs. Where it cannot, as
// in many containers, it starts the unit all the same.
func (s *Scope) verifyFilters() error {
	for _, assignment := range s.placement.plan.Properties {
		name, _, _ := strings.Cut(assignment, "=")
		var hooks []uint32
		switch name {
		case "IPAddressDeny":
			hooks = []uint32{unix.BPF_CGROUP_INET_INGRESS, unix.BPF_CGROUP_INET_EGRESS}
		case "DevicePolicy", "DeviceAllow":
			hooks = []uint32{unix.BPF_CGROUP_DEVICE}
		}
		for _, hook := range hooks {
			if !s.Root.hasProgram(hook) {
				return requirement{name, fault.Properties}.cannotEnforce("systemd attached no BPF filter to the scope",
					`use a kernel with CONFIG_CGROUP_BPF, outside an unprivileged container; "journalctl -e" has the cause`)
			}
		}
	}
	return nil
}

func (c *Cgroup) hasProgram(hook uint32) bool {
	// The query member of union bpf_attr, with room for what later kernels add.
	query := struct {
		target, hook, flags, attachFlags uint32
		ids                              uint64
		count                            uint32
		_                                [100]byte
	}{target: uint32(c.fd()), hook: hook}
	_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_QUERY, uintptr(unsafe.Pointer(&query)), unsafe.Sizeof(query))
	return errno == 0 && query.count > 0
}
