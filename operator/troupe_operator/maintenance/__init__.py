"""What time and restarts bring about.

The regular look at the ledger, the sweep after a restore, and starting and stopping.
"""
