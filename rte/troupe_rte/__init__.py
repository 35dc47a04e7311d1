"""The runtime environment: a warm process that claims runs and executes them.

`main` joins a `link` to the ledger with a `replica`, whose runs go through `prepare`, `engine` and `output`.
"""
