package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryHostSetIsValidAndNamesItsPorts(t *testing.T) {
	if got := strings.Join(setNames(), " "); got != "@apt @cargo @github @go @maven @npm @pypi" {
		t.Errorf("the sets are %s", got)
	}
	for _, name := range setNames() {
		set, err := ParseRules([]string{name, name})
		members, _ := expand(name)
		if err != nil || len(set) == 0 || len(set) != len(members) || slices.ContainsFunc(set, func(r Rule) bool { return r.Port == 0 }) {
			t.Errorf("%s: %v, %v", name, set, err)
		}
	}
	for _, bad := range []string{"@", "@nmp", "@../hosts/npm", "@npm:443"} {
		if _, err := ParseRules([]string{bad}); err == nil || !strings.Contains(err.Error(), "@npm, @pypi") {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func TestWithdrawingLeavesNothingOfAHostAllowed(t *testing.T) {
	for _, c := range []struct{ have, deny, want string }{
		{"a.test b.test", "a.test", "b.test"},
		{"a.test:22 a.test:443 b.test", "a.test", "b.test"},
		{"a.test:22 a.test:443", "a.test:22", "a.test:443"},
		{"x.a.test *.y.a.test a.test", "*.a.test", "a.test"},
		{"a.test", "a.test:22", "still be allowed by a.test;"},
		{"*.test:443 a.test", "a.test", "still be allowed by *.test:443;"},
		{"x.a.test", "*.a.test:22", "still be allowed by x.a.test;"},
		{"a.test", "b.test", "no rule allows b.test"},
	} {
		left, err := rules(t, strings.Fields(c.have)...).Without(rules(t, c.deny))
		if got := strings.Join(left.Strings(), " "); err == nil && got != c.want || err != nil && (!strings.Contains(c.want, "allow") || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s without %s: %q, %v", c.have, c.deny, got, err)
		}
	}
}
