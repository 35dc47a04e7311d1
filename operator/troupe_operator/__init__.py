"""The operator: it copies resources from Kubernetes into PostgreSQL, and results from there back into their status.

Each kind of resource has a folder with its controller. `main` creates the controllers and connects them.
"""
