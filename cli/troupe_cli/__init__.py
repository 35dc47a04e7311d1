"""The `troupe` command. It acts with the user's own kubeconfig and rights.

`commands` reads the arguments, `page` serves `troupe ui`, and the modules here do what both need.
"""
