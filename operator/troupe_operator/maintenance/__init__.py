"""The operator's work that no change to a resource triggers.

That is starting and stopping, polling the database, comparing it with the resources, and deleting old rows.
"""
