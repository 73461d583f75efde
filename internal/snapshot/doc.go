// Package snapshot records a project's files before and after a run, shows what changed,
// and puts it back.
//
//	recording, err := snapshot.Prepare(storeDir, id, project)
//	summary, err := recording.Before(ctx)
//	… the run …
//	summary, err = recording.After(ctx, clean)
//
//	run, err := snapshot.Open(ctx, storeDir, id)
//	changes, err := run.Changes(ctx, nil)
//	undone, err := run.Undo(ctx, snapshot.UndoOptions{})
//
// It records contents, modes, owners and symbolic links. It does not record times, extended
// attributes, or which files are hard links to each other. It starts no program.
//
// The project's files are the run's, and so are not trusted. Each is reached by one name
// from its directory's descriptor, and no symbolic link is ever followed.
package snapshot
