package report

// Usage is what the whole payload consumed, daemons included. A nil field is
// a figure that the host cannot give.
type Usage struct {
	WallSeconds   *float64 `json:"wall_seconds,omitempty"`
	CPUSeconds    *float64 `json:"cpu_seconds,omitempty"`
	UserSeconds   *float64 `json:"user_seconds,omitempty"`
	SystemSeconds *float64 `json:"system_seconds,omitempty"`
	// ThrottledSeconds and ThrottledPeriods are what a CPU quota held back.
	ThrottledSeconds *float64 `json:"throttled_seconds,omitempty"`
	ThrottledPeriods *int64   `json:"throttled_periods,omitempty"`

	// MemoryPeakBytes includes page cache and kernel memory.
	MemoryPeakBytes *int64 `json:"memory_peak_bytes,omitempty"`
	SwapPeakBytes   *int64 `json:"swap_peak_bytes,omitempty"`
	// MemoryHighEvents counts the times that the soft ceiling slowed the run.
	MemoryHighEvents *int64 `json:"memory_high_events,omitempty"`
	// OOMKills counts processes killed for want of memory, at any ceiling: the
	// run's, a nested run's or the host's.
	OOMKills *int64 `json:"oom_kills,omitempty"`
	// OOMEvents counts the times that memory ran out at the run's own ceiling.
	OOMEvents *int64 `json:"oom_events,omitempty"`
	// OOMDKills counts the times that systemd-oomd killed the run's processes. It is
	// nil if that never happened. OOMKills counts only the kernel's kills.
	OOMDKills *int64 `json:"oomd_kills,omitempty"`

	// PIDsPeak counts threads as well as processes.
	PIDsPeak     *int64 `json:"pids_peak,omitempty"`
	RefusedForks *int64 `json:"refused_forks,omitempty"`

	// The I/O figures are of all block devices. A request to a stacked device, such
	// as a logical volume, counts once.
	IOReadBytes  *int64 `json:"io_read_bytes,omitempty"`
	IOWriteBytes *int64 `json:"io_write_bytes,omitempty"`
	IOReads      *int64 `json:"io_reads,omitempty"`
	IOWrites     *int64 `json:"io_writes,omitempty"`

	// The pressure figures are how long some task stalled for the resource.
	CPUPressureSeconds    *float64 `json:"cpu_pressure_seconds,omitempty"`
	MemoryPressureSeconds *float64 `json:"memory_pressure_seconds,omitempty"`
	IOPressureSeconds     *float64 `json:"io_pressure_seconds,omitempty"`
}

// Limits are the ceilings that were in force. A nil field is no ceiling.
type Limits struct {
	TimeoutSeconds     *float64 `json:"timeout_seconds,omitempty"`
	IdleTimeoutSeconds *float64 `json:"idle_timeout_seconds,omitempty"`
	CPUTimeSeconds     *float64 `json:"cpu_time_seconds,omitempty"`

	MemoryBytes     *int64 `json:"memory_bytes,omitempty"`
	MemoryHighBytes *int64 `json:"memory_high_bytes,omitempty"`
	SwapBytes       *int64 `json:"swap_bytes,omitempty"`
	// OOM is "kill" or "continue". It is given with MemoryBytes.
	OOM string `json:"oom,omitempty"`
	// CPUs is the CPU quota, in processors.
	CPUs *float64 `json:"cpus,omitempty"`
	// CPUSet and MemoryNodes are lists such as "0-3,8".
	CPUSet      string `json:"cpuset,omitempty"`
	MemoryNodes string `json:"memory_nodes,omitempty"`
	PIDs        *int64 `json:"pids,omitempty"`
	// IO is the text of io.max: a line for each device.
	IO string `json:"io,omitempty"`
}
