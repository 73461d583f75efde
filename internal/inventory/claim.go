package inventory

import (
	"fmt"

	"github.com/cgrun/cgrun/internal/state/live"
	"github.com/cgrun/cgrun/pkg/scope"
)

// claim elects one of several callers to signal a scope and record its end.
// A caller inside the scope is refused.
func (r Run) claim(c *scope.Cgroup) (release func(), first bool, err error) {
	if err := checkOutside(r, c); err != nil {
		return nil, false, err
	}
	if release, first, err = live.Claim(c.Dir()); err != nil {
		return nil, false, fmt.Errorf("cannot stop %s: %w", c.Path(), err)
	}
	return release, first, nil
}
