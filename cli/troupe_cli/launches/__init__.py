"""Templates and Launches: `values` gathers parameters, and `building` makes the Launch.

`steps` follows it, `showing` draws it, and `deciding` approves or rejects.
"""
