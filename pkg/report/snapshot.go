package report

// Snapshot says what was recorded of a run's working directory.
type Snapshot struct {
	// Directory is the working directory, with its symbolic links resolved.
	Directory string `json:"directory"`
	// Changes is absent if the directory could not be recorded after the run.
	Changes *FileChanges `json:"changes,omitempty"`
	// LeftOut names, relative to Directory, the first 100 paths that were not
	// recorded, such as a large directory that git ignores.
	LeftOut      []string `json:"left_out,omitempty"`
	LeftOutTotal int      `json:"left_out_total"`
}

// FileChanges counts the files that changed while a run lasted, whoever changed them.
// A directory counts only if it is empty, or if its own mode or owner changed.
type FileChanges struct {
	Created  int `json:"created"`
	Modified int `json:"modified"`
	Removed  int `json:"removed"`
	// InGit counts the changes inside .git directories, which the others leave out.
	InGit int `json:"in_git"`
}
