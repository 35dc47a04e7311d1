"""The command's support for Templates and Launches.

These modules find Templates, gather parameters from flags and prompts, follow the output of a Launch's steps, print
Templates and Launches, and approve or reject steps.
"""
