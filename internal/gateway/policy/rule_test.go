package policy

import (
	"net/netip"
	"strings"
	"testing"
)

func rules(t testing.TB, texts ...string) Rules {
	t.Helper()
	var parsed []Rule
	for _, text := range texts {
		r, err := ParseRule(text)
		if err != nil {
			t.Fatal(err)
		}
		parsed = append(parsed, r)
	}
	return parsed
}

func TestRulesAllow(t *testing.T) {
	for _, c := range []struct {
		rule, target string
		want         bool
	}{
		{"example.com", "example.com:443", true},
		{"example.com", "EXAMPLE.com.:8080", true},
		{"Example.COM.", "example.com:80", true},
		{"example.com", "www.example.com:443", false},
		{"example.com", "example.com.evil.test:443", false},
		{"example.com:443", "example.com:443", true},
		{"example.com:443", "example.com:22", false},
		{"*.example.com", "a.b.example.com:443", true},
		{"*.example.com", "example.com:443", false},
		{"*.example.com", "badexample.com:443", false},
		{"*.example.com:443", "a.example.com:80", false},
		{"127.0.0.1", "[::ffff:127.0.0.1]:80", true},
		{"127.0.0.1", "127.0.0.2:80", false},
		{"::1", "[0:0::1]:80", true},
		{"[::1]", "[::1]:80", true},
		{"[::1]:80", "[::1]:81", false},
	} {
		target, err := ParseTarget(c.target)
		if err != nil {
			t.Fatal(err)
		}
		if got := rules(t, c.rule).Allows(target); got != c.want {
			t.Errorf("%s allows %s: %v, want %v", c.rule, c.target, got, c.want)
		}
		if (Rule{}).Allows(target) {
			t.Errorf("the zero rule allows %s", c.target)
		}
	}
}

func TestBadRulesNameTheirFault(t *testing.T) {
	for rule, want := range map[string]string{
		"":                        "1 to 63",
		"*":                       "wildcard",
		"a.*.com":                 "wildcard",
		"*.10.0.0.1":              "wildcard",
		"https://example.com":     "scheme",
		"10.0.0.0/8":              "mask",
		"example.com:0":           "port",
		"example.com:65536":       "port",
		"example.com:":            "port",
		"a..com":                  "1 to 63",
		"a,b":                     "','",
		"bücher.example":          "xn--",
		"2130706433":              "usual form",
		"0x7f.0x1":                "usual form",
		"127.1":                   "usual form",
		"fe80::1%eth0":            "zone",
		strings.Repeat("a.", 200): "253",
	} {
		if _, err := ParseRule(rule); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseRule(%q): %v, want mention of %s", rule, err, want)
		}
	}
}

func TestOnlyPublicOrNamedAddressesAreReachable(t *testing.T) {
	byName := rules(t, "example.com", "*.example.com", "localhost")
	for text := range strings.FieldsSeq(`0.0.0.0 0.1.2.3 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 172.31.255.255
		192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 198.19.0.1 224.0.0.1 240.0.0.1
		255.255.255.255 :: ::1 fe80::1 fec0::1 fd00:ec2::254 ff02::1 ::ffff:10.0.0.1 ::127.0.0.1
		64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1`) {
		addr := netip.MustParseAddr(text)
		if byName.Reaches(addr, 80) {
			t.Errorf("%s is reachable through a name", addr)
		}
		literal := rules(t, netip.AddrPortFrom(addr, 80).String())
		if !literal.Reaches(addr, 80) || literal.Reaches(addr, 81) {
			t.Errorf("the rule %s does not open exactly that port", literal[0])
		}
	}
	for text := range strings.FieldsSeq("1.1.1.1 172.32.0.1 100.128.0.1 ::ffff:8.8.8.8 2606:4700::1 2001:4860::1 64:ff9b::808:808") {
		if !Rules(nil).Reaches(netip.MustParseAddr(text), 80) {
			t.Errorf("%s is not reachable", text)
		}
	}
}

func TestAMixedAnswerKeepsOnlyItsPublicAddresses(t *testing.T) {
	near, far := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("1.1.1.1")
	got, err := Rules(nil).CheckAddresses(Target{Host: "example.com", Port: 80}, []netip.Addr{near, far})
	if err != nil || len(got) != 1 || got[0] != far {
		t.Errorf("got %v, %v", got, err)
	}
}

func FuzzParseRule(f *testing.F) {
	for _, seed := range []string{"example.com", "*.a.b:443", "[::1]:80", "::ffff:1.2.3.4", "[a]", "A.", "1.2.3.4."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		r, err := ParseRule(s)
		if err != nil {
			return
		}
		text := r.String()
		if again, err := ParseRule(text); err != nil || again != r {
			t.Errorf("%q became %q, then %q, %v", s, text, again, err)
		}
	})
}
