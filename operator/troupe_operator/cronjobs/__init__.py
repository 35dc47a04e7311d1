"""Runs CronJobs, which create a Job or a Launch on a schedule.

`schedule` finds missed times, `stalls` finds Jobs and Launches that cannot start, and `controller` creates
them and deletes old ones.
"""
