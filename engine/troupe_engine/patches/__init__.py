"""The patches to Ansible's internals that a run's correctness depends on, unlike the optional ones in `speedups`.

`signatures` lists every method that they wrap. The RTE refuses to start if the installed Ansible differs from it.
"""
