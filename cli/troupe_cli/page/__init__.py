"""The status page.

A server on loopback that acts with the user's rights, and the static files that it serves.
"""
