package scope

import (
	"os"
	"strconv"

	"github.com/cgrun/cgrun/internal/linux/migration"
)

// Prime makes the Enrol that follows soon, in any process, quicker: it takes the kernel's
// wait for a move between cgroups early. It changes nothing, may block for some 20 ms, and
// does nothing on the Direct back end.
func (p Placement) Prime() {
	if p.Backend == Systemd {
		migration.Prime(p.managerDirectory(), strconv.Itoa(os.Getpid()))
	}
}
