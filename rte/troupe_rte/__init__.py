"""The RTE (runtime environment): the long-lived program that claims queued runs and executes them with Ansible.

A run is one attempt at a Job, or at one slice of its hosts. `main` connects a `replica` (this copy of the RTE) to the
database through a `link`. For each run, `prepare` sets up the files, `engine` runs Ansible, and `output` delivers what
Ansible printed.
"""
