"""The benchmarks behind docs/reference/performance.md, which `make bench` runs.

Each benchmark module has a `measure` that yields `Result`s. Most compare Troupe with a "peer", such as plain
ansible-playbook or a smaller case. The two alternate within one run, so that their ratio holds on a noisy machine.
"""
