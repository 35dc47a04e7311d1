"""Tools for working on Troupe: the local stack and the generators."""
