"""The operator's handling of Jobs.

`admission` checks a new Job, reads its inputs and queues it in the database, where an RTE (the program that runs
Ansible) claims it. The status writer then copies the Job's progress from the database into its status. `controller`
decides when each of the two runs.
"""
