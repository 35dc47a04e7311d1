"""Benchmarks. Each measures Troupe and its peer in turns within one run, and reports the ratio."""
