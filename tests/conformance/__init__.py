"""Troupe beside plain ansible-playbook, on ansible-core's own integration tests. None of their files is kept here."""
