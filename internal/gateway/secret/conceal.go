package secret

import (
	"cmp"
	"slices"
	"strings"
)

// minConcealed is the length of the shortest value that Conceal looks for. A shorter one
// could be an ordinary word of the command's.
const minConcealed = 12

// Variables returns NAME=STAND-IN for each secret.
func (c Config) Variables() (env []string) {
	for _, s := range c.Secrets {
		env = append(env, s.Name+"="+StandIn(s.Name))
	}
	return env
}

// ConcealEnv is Conceal for a list of NAME=VALUE. A secret's own variable gets the
// stand-in whatever its value was.
func (c Config) ConcealEnv(env []string) []string {
	env = slices.Clone(c.Conceal(env))
	for i, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		if slices.ContainsFunc(c.Secrets, func(s Secret) bool { return s.Name == name }) {
			env[i] = name + "=" + StandIn(name)
		}
	}
	return env
}

// Conceal returns texts with the stand-in wherever a real value was, as when the caller's
// shell has expanded a variable in an argument. It does not change texts itself.
func (c Config) Conceal(texts []string) []string {
	// One value may be the start of another, so the longest is tried first.
	var pairs []string
	for _, s := range slices.SortedStableFunc(slices.Values(c.Secrets), func(a, b Secret) int { return cmp.Compare(len(b.Value), len(a.Value)) }) {
		if value := strings.TrimSpace(s.Value); len(value) >= minConcealed {
			pairs = append(pairs, value, StandIn(s.Name))
		}
	}
	if len(pairs) == 0 {
		return texts
	}
	replacer, texts := strings.NewReplacer(pairs...), slices.Clone(texts)
	for i, text := range texts {
		texts[i] = replacer.Replace(text)
	}
	return texts
}
