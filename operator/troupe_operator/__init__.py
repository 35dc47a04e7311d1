"""The operator: resources into the ledger, and the ledger back into status.

Each kind has a folder with its controller, and `main` gives each what it needs.
"""
