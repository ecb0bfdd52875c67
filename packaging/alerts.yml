# Example Prometheus alert rules. They assume a scrape job named "procwarden"; docs/metrics.md lists the metrics.
groups:
  - name: procwarden
    rules:
      - alert: ProcwardenDown
        expr: up{job="procwarden"} == 0 or procwarden_heartbeat_age_seconds > 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "procwarden on {{ $labels.instance }} is down or stalled, so orphans are not being reaped"

      - alert: ProcwardenWithoutProbes
        expr: procwarden_probes_attached == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "procwarden on {{ $labels.instance }} runs without eBPF; `procwarden doctor` says why"

      - alert: ProcwardenLogUnwritable
        expr: procwarden_log_writable == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "procwarden on {{ $labels.instance }} cannot write its log"

      - alert: ProcwardenLedgerUnwritable
        expr: procwarden_ledger_writable == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "procwarden on {{ $labels.instance }} cannot write its ledger, so a restart would forget keep marks"

      - alert: ProcwardenReadHangs
        expr: procwarden_hung_reads > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A mount or a process on {{ $labels.instance }} does not answer; `procwarden status` names it"

      - alert: ProcwardenLosingEvents
        expr: increase(procwarden_events_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "procwarden on {{ $labels.instance }} dropped events at the {{ $labels.stage }} stage"

      - alert: ProcwardenForwarderBehind
        expr: procwarden_forwarder_circuit_open == 1 or procwarden_forwarder_lag_bytes > 50 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.forwarder }} is not taking the log of {{ $labels.instance }}; `procwarden status` says why"

      - alert: ProcwardenForwarderSkippedEvents
        expr: >
          increase(procwarden_forwarder_refused_events_total[10m]) > 0
          or increase(procwarden_forwarder_gaps_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some events of {{ $labels.instance }} will never reach {{ $labels.forwarder }}"

      - alert: BrowsersKeepBeingOrphaned
        expr: sum without (rule) (increase(procwarden_workloads_reaped_total[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: "More than 10 browsers were reaped on {{ $labels.instance }} in an hour; `procwarden report` names the owners"

      - alert: ProcessOutlastedSigkill
        expr: increase(procwarden_unkillable_processes_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A process on {{ $labels.instance }} is stuck in the kernel"

      - alert: ZombiesOrSocketsPilingUp
        expr: procwarden_zombies > 100 or procwarden_close_wait_sockets > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A program on {{ $labels.instance }} leaks zombies or CLOSE_WAIT sockets; the log names it"
