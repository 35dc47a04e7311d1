"""The way to the API server.

`client` makes the calls; the rest finds the cluster and logs in as kubectl does.
"""
