"""Implements a Job's `accelerate` option, which saves starting ssh and Python anew for each task.

Ansible's own module payloads run in forks of a Python process that stays on the managed host. `hooks` redirects the
commands of Ansible's workers, if `allow_list` permits their settings. `multiplexer` holds the connections, which are
made with the Mitogen library. `agent` and `fork_server` run on the managed hosts.
"""
