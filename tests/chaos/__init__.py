"""`make chaos`: a seeded mix of Jobs under a seeded series of faults, judged from outside."""
