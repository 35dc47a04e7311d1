"""One replica's life.

`worker` claims runs, keeps the lease and drains; `run` sees one run through; the rest answers probes.
"""
