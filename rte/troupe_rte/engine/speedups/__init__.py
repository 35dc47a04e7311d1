"""The changes to Ansible that only save time.

No result may depend on one: each is dropped if what it wraps has changed, and RTE_SPEEDUPS=0 drops all.
"""
