"""Which cluster to talk to, and as whom: the same that kubectl would.

The Kubernetes library differs from kubectl in the order of files, in pods, in impersonation and in plugins.
"""
