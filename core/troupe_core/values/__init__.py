"""Users' values as text.

Sizes, YAML with Ansible's tags, the bounds on nesting, and shared phrases.
"""
