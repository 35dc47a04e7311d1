"""The `troupe` command. It acts with the user's own kubeconfig and rights.

`commands` reads the arguments, `awx` is the importer, and the modules here do what commands share.
"""
