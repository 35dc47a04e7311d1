"""The rules of Templates: whether one is valid, which parameter values it allows, and which Jobs a Launch of it runs.

The operator enforces these rules. The command and the console apply them first, to report a mistake at once.
"""
