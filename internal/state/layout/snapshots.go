package layout

import "path/filepath"

// SnapshotsBeside returns the snapshot store of the user who has that default history.
// Package snapstore knows what is in it.
func SnapshotsBeside(history string) string {
	if history == "" {
		return ""
	}
	return filepath.Join(filepath.Dir(history), "snapshots")
}

// OwnSnapshots returns the caller's snapshot store, or "" for a user without a home.
func OwnSnapshots() string { return SnapshotsBeside(OwnHistory()) }
