"""The click definitions of the commands: one module for each command, or for a few related ones.

All these modules are imported at start-up. Each imports slow libraries inside its functions, so that `--help` is quick.
A command's docstring is its help text.
"""
