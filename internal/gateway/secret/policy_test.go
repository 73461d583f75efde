package secret

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func resolve(p Policy, env map[string]string) (Config, error) {
	return p.Resolve(func(name string) string { return env[name] })
}

func TestEntriesOfOneNameBecomeOneSecret(t *testing.T) {
	config, err := resolve(Policy{Required: []string{"A=api.test, b.test:8443"}, IfSet: []string{"UNSET=c.test", "A=api.test,[::1]:80", "B=d.test"}},
		map[string]string{"A": "a", "B": "b"})
	if got := fmt.Sprint(config.Secrets); got != "[{A a [api.test b.test:8443 [::1]:80]} {B b [d.test]}]" || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestARefusalNamesTheCauseAndNeverTheValue(t *testing.T) {
	const value = "sk-0123456789abcdef"
	env := map[string]string{"T": value, "CR": value + "\r", "BOM": "\ufeff" + value, "LINES": value + "\nX: y", "LONG": strings.Repeat(value, 1000)}
	for entry, want := range map[string]string{
		value:                                "a variable's name and the hosts",
		"T":                                  "a variable's name and the hosts",
		"T=":                                 "a variable's name and the hosts",
		"1T=api.test":                        "a variable's name and the hosts",
		value + "=api.test":                  "a variable's name and the hosts",
		"T=" + value + "==":                  "a variable's name and the hosts",
		"T=" + value:                         "the value itself",
		"T=" + value + "/x":                  "without a scheme",
		"T=https://api.test":                 "without a scheme",
		"T=*.test":                           "without a wildcard",
		"T=@github":                          "or a set",
		"T=" + strings.Repeat("a.test,", 99): "at most 64 hosts",
		"UNSET=api.test":                     "unset or empty",
		"CR=api.test":                        "carriage return",
		"BOM=api.test":                       "byte order mark",
		"LINES=api.test":                     "line break",
		"LONG=api.test":                      "longer than 16 KiB",
	} {
		if _, err := resolve(Policy{Required: []string{entry}}, env); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), value) {
			t.Errorf("%.40q gives %v, want %q", entry, err, want)
		}
	}
}

func TestConceal(t *testing.T) {
	config := Config{Secrets: []Secret{{Name: "A", Value: "0123456789ab"}, {Name: "B", Value: "0123456789abcd"}, {Name: "SHORT", Value: "postgres"}}}
	given := []string{"X=Bearer 0123456789ab, 0123456789abcd", "Y=postgres", "SHORT=postgres"}
	kept := slices.Clone(given)
	want := []string{"X=Bearer " + StandIn("A") + ", " + StandIn("B"), "Y=postgres", "SHORT=" + StandIn("SHORT")}
	if got := config.ConcealEnv(given); !slices.Equal(got, want) || !slices.Equal(given, kept) {
		t.Errorf("got %q from %q", got, given)
	}
	if config.Conceal(nil) != nil || config.ConcealEnv([]string{}) == nil {
		t.Error("nil and empty, which differ for an environment, are confused")
	}
}

func TestCheckHeader(t *testing.T) {
	for name, ok := range map[string]bool{
		"X-Vault-Token": true, "dd-api-key": true, "Cookie": true,
		"": false, "X Key": false, "X-Key:": false, "host": false, "User-Agent": false, "content-type": false, "Sec-WebSocket-Protocol": false,
	} {
		if err := checkHeader(name); (err == nil) != ok {
			t.Errorf("%q: %v", name, err)
		}
	}
}
