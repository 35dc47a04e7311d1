"""The `troupe` command, which talks to the cluster with the user's own kubeconfig and rights.

`commands` defines each command's arguments, `launches` shows and approves Launches, and `awx` is the importer for AWX.
The modules in this folder hold the work that commands share, or that is too slow to import for `--help`.
"""
