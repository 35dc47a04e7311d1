"""Launches: admission makes a plan, `flow` says what comes next, and the conductor stores that and makes the Jobs.

Reporting copies the ledger into status, and `controller` says what wakes each.
"""
