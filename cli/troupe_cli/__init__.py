"""The `troupe` command. It acts with the user's own kubeconfig and rights."""
