"""The ledger: all of Troupe's SQL. It is the truth about execution, as the resources are about intent.

Every transition is one call of a function in `sql/`. It runs on the database's clock and commits without waiting for
its client, so a client that freezes holds no lock.
"""
