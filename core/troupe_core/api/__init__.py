"""The resources that users write, their states, and the registry of kinds.

The CRDs and their reference are generated from these models.
"""
