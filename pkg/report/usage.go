package report

// Usage is what the whole payload consumed, daemons included. A nil field is
// a figure that the host cannot give.
type Usage struct {
	WallSeconds     *float64 `json:"wall_seconds,omitempty"`
	CPUSeconds      *float64 `json:"cpu_seconds,omitempty"`
	UserSeconds     *float64 `json:"user_seconds,omitempty"`
	SystemSeconds   *float64 `json:"system_seconds,omitempty"`
	MemoryPeakBytes *int64   `json:"memory_peak_bytes,omitempty"`
	OOMKills        *int64   `json:"oom_kills,omitempty"`
	RefusedForks    *int64   `json:"refused_forks,omitempty"`
}

// Limits are the ceilings that were in force. A nil field is no ceiling.
type Limits struct {
	TimeoutSeconds     *float64 `json:"timeout_seconds,omitempty"`
	IdleTimeoutSeconds *float64 `json:"idle_timeout_seconds,omitempty"`
	CPUTimeSeconds     *float64 `json:"cpu_time_seconds,omitempty"`
	MemoryBytes        *int64   `json:"memory_bytes,omitempty"`
	PIDs               *int64   `json:"pids,omitempty"`
}
