"""Follows a playbook from inside: how far it is with each host, and what each has learned.

It also keeps a partial run (a slice, a retry or a rerun) to what one whole ansible-playbook would do, or refuses it.
"""
