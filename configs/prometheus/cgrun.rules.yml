groups:
  - name: cgrun
    rules:
      # cgrun-gc.timer clears an abandoned run within about 17 minutes.
      - alert: CgrunAbandonedRuns
        expr: cgrun_runs{state="abandoned"} > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.user }} has {{ $value }} abandoned runs on {{ $labels.instance }}"
          description: 'See them with "cgrun list --state abandoned", and clear them with "cgrun gc".'
      # These two watch the runs whose unit names start with "nightly".
      - alert: CgrunNightlyJobFailed
        expr: cgrun_unit_last_exit_status{unit=~"nightly.*"} > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} ended with the status {{ $value }} on {{ $labels.instance }}"
          description: 'See why with "cgrun inspect {{ $labels.unit }}".'
      # This one also fires for a job that hangs, or whose timer has stopped.
      - alert: CgrunNightlyJobOverdue
        expr: time() - cgrun_unit_last_success_timestamp_seconds{unit=~"nightly.*"} > 26 * 3600
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.unit }} has not succeeded for 26 hours on {{ $labels.instance }}"
          description: 'See its runs with "cgrun list --all --unit {{ $labels.unit }}".'
