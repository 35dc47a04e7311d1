"""CronJobs.

`ticks` says when, `stalls` finds the runs that cannot start, and `controller` creates and trims the Jobs.
"""
