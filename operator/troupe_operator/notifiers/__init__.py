"""Sends the messages that Notifiers ask for: the leading operator reads them from the database and delivers them.

Tenants choose the URLs and playbooks supply the text, so neither is trusted. A URL is also a secret, so no status, log
line or error in this package quotes a URL or a destination's reply.
"""
