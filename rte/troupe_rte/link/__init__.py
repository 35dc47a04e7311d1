"""The ways in which an RTE reaches the ledger and is told that there is work.

Its own database connections, or a socket to an operator.
"""
