// Package pidfdgroup starts commands in process groups that are owned through
// a pidfd, so that no signal can reach a stranger who inherits their number.
//
// Owner.Start leaves a command waiting behind a gate, in a new session, and
// records who it is. Owner.Release lets it run. From then on Owner.Signal and
// Owner.Populated reach the whole group through the leader's original pidfd,
// even after the leader has been reaped.
//
// Nothing runs before it is owned: a gate that is not released within
// GateTimeout, or whose owner dies, exits without running anything. There is
// no fallback to signalling by number.
//
// Group signals need Linux 6.9. A process that calls setsid or setpgid leaves
// its group and is no longer seen here; a zombie still counts as a member.
// Packages reap and scope cover those.
//
// An Owner keeps a descriptor for each group until it is closed. A gate is a
// full fork, so starting one takes longer the more memory this process has.
package pidfdgroup
