"""Answers questions about Ansible's plays, tasks and inventory, without running a task."""
