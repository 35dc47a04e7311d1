"""`troupe-console`, the server that offers Troupe's web page to a whole team.

Users sign in with OpenID Connect. The console calls the cluster with its own service account, after asking Kubernetes
whether the user's RBAC permissions allow each call. It can also serve AWX's launch API, in `awx_api`, to the
tokens of ServiceAccounts.
"""
