"""What the programs say to each other.

An RTE's calls to the ledger, their form on a socket, a Job's inputs, and the pages of output that readers get.
"""
