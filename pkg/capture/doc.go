// Package capture connects a command's standard streams to its caller without
// letting either side exhaust or hang the other.
//
// A [Relay] empties a pipe into a [Sink]: a [Buffer] that keeps the head and
// the tail, a writer, an [IdleClock] and a hook, in any combination. A
// [Feeder] supplies input. A [Terminal] gives the command a pty and relays the
// caller's keyboard to it, either every key or, after [Terminal.Share], only what
// the command waits for. Each has a file to hand to the command, a Start to
// call once the command has it, and a Finish to call once the command is gone.
//
// # Guarantees
//
//   - A Buffer takes its limit plus a constant, however the writes are chunked.
//   - Finish returns by its deadlines, whatever a reader, a writer or a
//     hook does.
//   - No signal handler is installed and no status flag of the caller's files
//     is changed. A closed standard output does not kill the calling program.
//
// # Limits
//
// A Read, a Write or a hook of the caller's that blocks cannot be interrupted.
// Finish leaves that one call behind, and its goroutine ends when it returns.
package capture
