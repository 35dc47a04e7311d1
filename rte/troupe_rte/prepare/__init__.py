"""Prepares everything that a run needs before Ansible starts.

That is its private folder (`workspace`), the project (`sources`), Galaxy content (`requirements`), SSH credentials
(`ssh`), variables and files (`inputs`), and the ansible-playbook command line (`command`).
"""
