"""The engine starts and ends every process of a run: ansible-playbook, and helpers such as git.

The RTE's main process uses `client` to talk to the warm server in `process`. That server is a separate program that has
loaded Ansible in advance and holds none of the RTE's secret settings. The subpackages run in the server and its forks,
and only they import Ansible.
"""
