"""The processes that run Ansible: the warm server, a supervisor for each run, and ansible-playbook in its sandbox.

`server` loads Ansible once (see `startup`) and forks a `supervisor` for each request. The supervisor's child enters the
`sandbox`, and there `launch` calls ansible-playbook. In a container of its own, `start.sh` finds the image's Python and
starts `sidecar`, which is the same server behind a socket file.
"""
