"""The operator's handling of Launches. A Launch is one execution of a Template, and runs each step as a Job.

`admission` checks a new Launch and plans its steps. `flow` decides what happens next, and `reconciler` stores that
decision in the database before it creates the Jobs. The status writer copies the stored progress into the Launch's
status. `controller` decides when each of these runs.

`flow` does no I/O, and neither do its parts: `flow_state`, `job_results`, `conditions`, `approvals`, `coverage` and
`summary`.
"""
