groups:
  - name: troupe
    rules:
      - alert: TroupeRunnerDown
        expr: max by (namespace, runner) (troupe_runner_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The runner {{ $labels.namespace }}/{{ $labels.runner }} has no replica that takes runs."}
      - alert: TroupeQueueStuck
        expr: max by (namespace, runner) (troupe_job_longest_wait_seconds) > 900
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "A Job in {{ $labels.namespace }} has waited over 15 minutes for a slot on {{ $labels.runner }}."}
      - alert: TroupeJobsAbandoned
        expr: sum by (namespace, runner) (increase(troupe_jobs_finished_total{phase="Abandoned"}[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Jobs in {{ $labels.namespace }} were abandoned on {{ $labels.runner }}; their hosts may be half changed."}
      - alert: TroupeDatabaseUnreachable
        expr: (max(troupe_database_up) or vector(0)) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No operator reaches the database, or no operator is running."}
      - alert: TroupeDatabaseUnwritable
        expr: max(troupe_database_writable) == 0 and max(troupe_database_up) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The database cannot be written: its disk is full, or it is read-only. Jobs wait."}
      - alert: TroupeLedgerFilling
        expr: max(troupe_ledger_bytes / troupe_ledger_limit_bytes) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The database is past 85% of LEDGER_SIZE, and has no archived output left to drop. At 90%, new Jobs wait."}
      - alert: TroupeCronJobNotSucceeding
        expr: max by (namespace, cronjob) (troupe_cronjob_last_schedule_timestamp_seconds - troupe_cronjob_last_success_timestamp_seconds) > 0 unless on (namespace, cronjob) troupe_cronjob_held == 1
        for: 3h
        labels: {severity: warning}
        annotations: {summary: "The CronJob {{ $labels.namespace }}/{{ $labels.cronjob }} has had no success for 3 hours after a scheduled run."}
      - alert: TroupeWindowInvalid
        expr: max by (namespace, window) (troupe_window_valid) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The MaintenanceWindow {{ $labels.namespace }}/{{ $labels.window }} has a mistake, and holds all the Jobs that it selects."}
      - alert: TroupeNotifierFailing
        expr: max by (namespace, notifier) (troupe_notifier_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The Notifier {{ $labels.namespace }}/{{ $labels.notifier }} cannot deliver its messages."}
