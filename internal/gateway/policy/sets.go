package policy

import (
	"fmt"
	"strings"

	"github.com/cgrun/cgrun/configs"
)

// expand returns the members of the host set that text names, or else text itself.
func expand(text string) ([]string, error) {
	name, isSet := strings.CutPrefix(text, "@")
	if !isSet {
		return []string{text}, nil
	}
	data, err := configs.HostSets.ReadFile("hosts/" + name + ".txt")
	if err != nil {
		return nil, fmt.Errorf("there is no host set %q; the sets are %s", text, strings.Join(setNames(), ", "))
	}
	var members []string
	for line := range strings.Lines(string(data)) {
		member, _, _ := strings.Cut(line, "#")
		members = append(members, strings.Fields(member)...)
	}
	return members, nil
}

func setNames() (names []string) {
	files, _ := configs.HostSets.ReadDir("hosts")
	for _, file := range files {
		names = append(names, "@"+strings.TrimSuffix(file.Name(), ".txt"))
	}
	return names
}
