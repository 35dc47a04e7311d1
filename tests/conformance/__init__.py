"""Runs some of ansible-core's own integration tests in Troupe and in plain ansible-playbook, and compares the results.

The tests are downloaded for each run, and none of their files is kept in this repository.
"""
