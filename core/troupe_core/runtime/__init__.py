"""What any long-running program needs.

Settings and start-up, loops and background tasks, and the errors that all layers share.
"""
