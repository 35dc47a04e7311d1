"""`make chaos`: runs a random mix of Jobs while injecting faults, and checks Troupe's guarantees from the outside.

`workload` and `launches` define the work, `faults` the faults, and `timing` their moments. `run` drives everything and
collects the evidence, and `checker` judges it. A seed fixes the Jobs and the faults, but not their timing.
"""
