"""The status page: a server on loopback that acts with the user's rights, and static files."""
