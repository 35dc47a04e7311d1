"""The modes in which an RTE, the program that runs Ansible, reaches the database and learns that there is work.

In database mode it connects to PostgreSQL itself. In the two socket modes it goes through a WebSocket to an operator.
"""
