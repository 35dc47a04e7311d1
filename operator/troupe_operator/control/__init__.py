"""The building blocks that all controllers share.

These are the watches, the in-memory stores of resources, work queues, status conditions and metrics.
"""
