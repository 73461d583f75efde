package sandbox

import "github.com/cgrun/cgrun/internal/sandbox/fsuser"

// Hints returns warnings about the view, for a command that has exited with status: what it was
// to hide in vain and, after a failure, what it lacks that the command may have needed.
func (s *Sandbox) Hints(status int) (hints []string) {
	// Without the user's rights there is nothing to tell, and Close has said so.
	_ = fsuser.As(s.User, func() error {
		hints = s.builder.IdleHiding()
		if status != 0 {
			hints = append(hints, s.builder.Hints(s.Args, s.Env, status)...)
		}
		return nil
	})
	return hints
}
