"""Jobs, in one direction: admission takes a resource into the ledger, and reporting takes the ledger into status.

`controller` says what wakes each.
"""
