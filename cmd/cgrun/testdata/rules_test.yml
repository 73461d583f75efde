rule_files: [../../../configs/prometheus/cgrun.rules.yml]
tests:
  - interval: 1m
    input_series:
      - series: cgrun_runs{instance="ci1",user="alice",state="abandoned"}
        values: 2x40
      - series: cgrun_runs{instance="ci1",user="alice",state="running"}
        values: 5x40
      - series: cgrun_runs{instance="ci1",user="root",state="abandoned"}
        values: 1x15 0x25
    alert_rule_test:
      - eval_time: 20m
        alertname: CgrunAbandonedRuns
      - eval_time: 35m
        alertname: CgrunAbandonedRuns
        exp_alerts:
          - exp_labels: {severity: warning, instance: ci1, user: alice, state: abandoned}
            exp_annotations:
              summary: alice has 2 abandoned runs on ci1
              description: 'See them with "cgrun list --state abandoned", and clear them with "cgrun gc".'
