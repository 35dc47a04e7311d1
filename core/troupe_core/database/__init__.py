"""The ledger: all of Troupe's SQL. It is the truth about execution, as the resources are about intent.

Every transition is one call of a function in `sql/`, and every query returns one of `rows`.
"""
