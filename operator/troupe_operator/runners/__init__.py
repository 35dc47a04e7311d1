"""Manages Runners. A Runner describes a pool: a set of replicas of the RTE, the program that runs Ansible.

The modules here record Runners in the database, write their status, tell pools that work is ready, fail Jobs that have
queued for too long, record why a pool cannot run Ansible, scale pools, and protect busy pods from eviction.
"""
