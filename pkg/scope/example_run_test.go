package scope_test

import (
	"testing"

	"github.com/cgrun/cgrun/internal/testhost"
)

// The example needs a cgroup, so it cannot declare its output. It exits on an error.
func TestExample(t *testing.T) {
	testhost.Need(t, testhost.Cgroup|testhost.Disposable)
	Example()
}
