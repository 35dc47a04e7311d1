"""Starts and ends processes.

The RTE talks to a warm server, a separate program with none of its settings, through `client`. For each process the
server forks a supervisor that owns the whole tree. Only that side ever imports Ansible.
"""
