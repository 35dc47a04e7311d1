"""Holds the operator's plain HTTP servers.

One port serves the probes and the Prometheus metrics (`probes`, `gauges`). Another, the log port, serves Jobs' output
(`logs`) and each namespace's archive (`history`). `log_requests` and `preview_output` decide how much a reader may see.
"""
