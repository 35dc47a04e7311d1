"""Copies MaintenanceWindows into the database, which holds the Jobs that they select, and writes their status.

`controller.py` keeps the database up to date, and `status.py` says what a window's status shows.
"""
