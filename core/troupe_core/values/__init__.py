"""Small helpers for users' values and for text. They depend on nothing else in Troupe.

They parse sizes, YAML and JSON Pointers, limit nesting, compute digests, and format durations and shared phrases.
"""
