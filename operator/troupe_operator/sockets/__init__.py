"""The operator's end of the WebSockets to RTEs (the programs that run Ansible) that have no access to the database.

An outbound RTE connects to the operator, and `enrollment` authenticates it. An inbound RTE listens, and `dialler`
connects to it. Either way, `hub` then makes the RTE's database calls for it.
"""
