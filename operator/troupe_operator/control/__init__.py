"""What every controller is made of.

Watches, stores, work queues, conditions and metrics. Nothing here knows what a kind means.
"""
