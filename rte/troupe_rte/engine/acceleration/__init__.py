"""`accelerate`: runs Ansible's own module payloads in forks of a Python that stays on the host.

`hooks` diverts a worker's commands if `allow_list` permits it. `multiplexer` holds the Mitogen connections.
`agent` and `fork_server` run on the hosts.
"""
