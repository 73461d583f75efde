// Package inventory finds the runs on a host, says what state each is in, and
// stops or clears them from outside.
//
//	inv := inventory.Inventory{History: report.DefaultHistory()}
//	runs, err := inv.List(inventory.Include{})
//	…
//	removals, err := inv.Collect(ctx, inventory.CollectOptions{})
//
// # Guarantees
//
// A run's state is read from its cgroups, never from a stored PID or from
// systemd. Root sees every user's runs and anyone else sees their own.
// No service manager is ever started.
//
// A [Run] is tied to the cgroup that was listed, so acting on it never
// reaches a later one of the same name. Signals go through cgroup.kill, or
// through pidfds of processes that are then shown to be members.
//
// A run's description and its record are written by its owner, and may be false.
// Root reads, writes and deletes another user's files with that user's
// permissions and no more. Escape their text before showing it.
//
// # Limits
//
// A run whose cgroup layer was waived is found by its marker. It can be waited for,
// and stopped through its control socket, but not signalled or frozen. Cgroups more than
// 64 levels deep are not searched.
// Root finds other users' records through /etc/passwd, in
// ~/.local/state/cgrun/history.
//
// The handles of a run's process groups die with its supervisor. For an
// abandoned or foreign scope the only evidence is the cgroup's.
package inventory
