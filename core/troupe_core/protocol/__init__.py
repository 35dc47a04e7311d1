"""The data that Troupe's programs exchange.

This covers an RTE's calls to the database (`link`), their form on a WebSocket (`wire`), a Job's inputs, and the pages
of output and history that clients read. An RTE is the program that runs Ansible.
"""
