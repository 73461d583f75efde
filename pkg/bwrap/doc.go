// Package bwrap runs a command in a bubblewrap sandbox, under an init of its
// own. Call Init first in main, and then Run.
//
// To have limits, a terminal, a graceful teardown and the evidence for it, put
// the Policy in runner.Spec.Sandbox instead.
//
// # Guarantees
//
// A command runs in the sandbox that was asked for or not at all. It has no
// capability, gains no privilege, and holds only the descriptors it was given.
// Its status comes from the init, on a socket that it cannot reach. Nothing
// that a sandbox could have written, such as a link or a .git file in the
// project, widens a later one, and nothing is created in the project to mount
// on. A protected path that changes all the same is reported.
//
// # Limits
//
// The kernel is shared, and the project's files are the command's to write:
// whatever builds or runs them later does so outside the sandbox. A Unix
// socket in a visible directory can be connected to, even a read-only one. A
// sandbox has at most 800 mounts and links. It needs bubblewrap 0.5, user
// namespaces, and amd64 or arm64; another root needs a static executable.
// Run passes on the soft limit on open files as Go has raised it.
package bwrap
