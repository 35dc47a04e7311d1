"""The processes that run Ansible: the warm server, a supervisor for each run, and ansible-playbook in its sandbox.

`server` loads Ansible once (see `startup`) and forks a `supervisor` for each request. The supervisor's child enters the
`sandbox`, and there `launch` calls ansible-playbook.
"""
