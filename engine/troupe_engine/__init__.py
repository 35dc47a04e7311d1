"""The engine starts and ends every process of a run: ansible-playbook, and helpers such as git.

The RTE talks to the warm server in `process`. That server is a separate program that has loaded Ansible in advance and
holds none of the RTE's secret settings. It may run on another Python and in another container than the RTE, so the
engine imports only the standard library, Ansible, Ansible's dependencies, and the few modules of `troupe_core` that
need nothing more.
"""
