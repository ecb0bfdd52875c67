# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: Every alert fires for a sick host, and none for a well one
    interval: 1m
    input_series:
      - {series: 'up{job="procwarden", instance="sick"}', values: "0x20"}
      - {series: 'up{job="procwarden", instance="well"}', values: "1x20"}
      - {series: 'procwarden_heartbeat_age_seconds{instance="well"}', values: "1x20"}
      - {series: 'procwarden_probes_attached{instance="sick"}', values: "0x20"}
      - {series: 'procwarden_probes_attached{instance="well"}', values: "1x20"}
      - {series: 'procwarden_log_writable{instance="sick"}', values: "0x20"}
      - {series: 'procwarden_log_writable{instance="well"}', values: "1x20"}
      - {series: 'procwarden_events_lost_total{instance="sick"}', values: "0+1x20"}
      - {series: 'procwarden_events_lost_total{instance="well"}', values: "7x20"}
      - {series: 'procwarden_forwarder_circuit_open{instance="sick"}', values: "1x20"}
      - {series: 'procwarden_forwarder_lag_bytes{instance="well"}', values: "4000x20"}
      - {series: 'procwarden_forwarder_gaps_total{instance="sick"}', values: "0+1x20"}
      - {series: 'procwarden_forwarder_refused_events_total{instance="well"}', values: "7x20"}
      - {series: 'procwarden_workloads_reaped_total{instance="sick", rule="owner-died"}', values: "0+1x20"}
      - {series: 'procwarden_workloads_reaped_total{instance="well", rule="owner-died"}', values: "0x10 1x10"}
      - {series: 'procwarden_unkillable_processes_total{instance="sick"}', values: "0+1x20"}
      - {series: 'procwarden_unkillable_processes_total{instance="well"}', values: "0x20"}
      - {series: 'procwarden_zombies{instance="sick"}', values: "500x20"}
      - {series: 'procwarden_close_wait_sockets{instance="well"}', values: "3x20"}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="sick"}', value: 9}
