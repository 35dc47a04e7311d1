"""Follows a playbook from inside its process: how far each host is, and what it has learned.

Results depend on it, as on `patches`. It also keeps a slice, a retry or a rerun true to a whole run.
"""
