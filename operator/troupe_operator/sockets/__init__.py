"""The operator's end of socket RTEs.

`enrollment` lets outbound ones in, `dialler` calls inbound ones, and `hub` speaks to the ledger for both.
"""
