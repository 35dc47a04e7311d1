"""What outlives Jobs.

`controller` keeps a History in each namespace, and `space` keeps the ledger within its size.
"""
