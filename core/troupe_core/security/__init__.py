"""Keys, tokens and certificates.

It seals what the ledger stores, and proves who an RTE is.
"""
