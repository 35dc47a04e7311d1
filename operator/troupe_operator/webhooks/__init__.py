"""Incoming webhooks, through which a git push, an alert or another system launches a Template."""
