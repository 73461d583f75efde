package report

// Sandbox is what the sandbox enforced.
type Sandbox struct {
	BwrapPath    string `json:"bwrap_path"`
	BwrapVersion string `json:"bwrap_version"`
}
