"""Optional patches to Ansible that only save time. `registry` lists them.

No result may depend on a speed-up. Each is left out if a method that it wraps has changed in the installed Ansible, and
RTE_SPEEDUPS=0 turns all of them off.
"""
