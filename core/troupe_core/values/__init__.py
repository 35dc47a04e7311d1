"""Users' values as text.

Sizes, YAML with Ansible's tags, and the bounds on nesting.
"""
