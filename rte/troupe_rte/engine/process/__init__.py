"""The processes under an RTE: the warm server, a supervisor for each run, and Ansible in its sandbox.

`server` is the program, and `launch` its way into ansible-playbook.
"""
