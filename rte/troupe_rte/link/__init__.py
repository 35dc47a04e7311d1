"""The ways in which an RTE reaches the ledger, and is told that there is work."""
