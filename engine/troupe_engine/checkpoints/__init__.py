"""Records what a later retry or rerun needs: the hosts' variables, `run_once` results, files and pending handlers.

Every run records these checkpoints, because nobody knows beforehand whether it will fail. Nothing here reads them back;
that is the work of `partial_runs`.
"""
