"""Webhooks: the listener at which a push, an alert or another system launches a Template."""
