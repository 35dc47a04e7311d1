"""The changes to Ansible that results depend on.

The engine does not start if a method that they wrap differs from `signatures`.
"""
