"""The operator: resources into the ledger, and the ledger back into status."""
