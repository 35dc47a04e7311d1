"""Runners and their pools.

Their rows and status, offers of work, the queue limit, autoscaling and the marks on busy pods.
"""
