"""Starts and ends processes. The RTE talks through `client` to a warm server, which has none of its settings.

Only the folders within run on the server's side, and only they import Ansible.
"""
