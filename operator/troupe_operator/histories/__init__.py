"""Manages the archives in which Jobs and Launches outlive their resources.

`controller` keeps a History resource in each namespace, and carries out the purges that it asks for.
`resumed_launches` extends a purge to copies in later Launches. `database_size` keeps the database within its limit.
"""
