"""All that a run needs before Ansible starts.

Its workspace, source, requirements, credentials, variables and command line.
"""
