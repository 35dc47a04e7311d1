"""What the operator serves over plain HTTP.

Probes and metrics on one port, and Jobs' output on another.
"""
