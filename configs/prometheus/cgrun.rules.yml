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
