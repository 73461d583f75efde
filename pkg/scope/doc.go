// Package scope makes, limits, freezes, kills and reads the cgroups of a run.
//
// A scope is this tree, made by systemd as a transient unit or directly under
// a cgroup v2 directory:
//
//	cgrun-<id>.scope    weights
//	  supervisor/       the process that watches the command; no ceiling applies
//	  payload/          ceilings and accounting
//	    main/ ...       the command's processes; nested scopes
//
// # Use
//
// [Place] picks the back end and refuses what cannot work. Then
// [Placement.Create] makes the tree, or [Placement.Enrol] has systemd make it
// around the calling process. Start commands in [Scope.NewLeaf]'s cgroups
// once [Scope.Verify] has passed. To end them, repeat [Cgroup.Kill] on the
// payload until [Cgroup.WaitEmpty] returns; read [Cgroup.Usage]; then
// [Scope.Remove].
//
// # Guarantees
//
//   - Cgroups are reached through descriptors, and processes through pidfds or
//     cgroup.kill, so a reused name or number is never mistaken for the run's.
//   - A limit that the host would ignore is refused, with the remedy. A refusal
//     wraps a *report.Error, whose Field is a path within a runner.Spec: there,
//     these Options are the field Scope.
//   - A scope made from inside another goes under that one's payload.
//   - No controller is enabled in a cgroup that holds processes, but for the
//     root of the hierarchy, where the kernel allows it.
//   - Every wait for systemd ends with its context, and within 25 seconds.
//
// # Limits
//
// It needs cgroup v2 and Linux 5.14. A command that runs as the scope's owner
// can raise its own limits or move out. An unpopulated cgroup may still have
// zombies, and says nothing of processes that left it.
package scope
