"""Reports from inside ansible-playbook what every Job needs: each host's result, progress, outputs and facts.

The classes here handle a whole run, which plays every host from the start. `partial_runs` extends them for slices,
retries and reruns, and nothing here imports it.
"""
