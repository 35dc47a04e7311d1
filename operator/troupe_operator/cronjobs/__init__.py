"""CronJobs.

`ticks` says when, and `controller` creates and trims the Jobs.
"""
