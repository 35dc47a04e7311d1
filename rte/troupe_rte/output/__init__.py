"""All that a run leaves.

Masked events, host results, outputs and the verdict, and the spool that delivers them.
"""
