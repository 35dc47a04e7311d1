"""One replica, which is one running copy of the RTE (the program that runs Ansible).

`worker` claims runs, sends heartbeats and drains at shutdown. `run` executes one run. `fetch_requests` downloads
sources on behalf of other runners. `server` and `metrics` answer probes and Prometheus.
"""
