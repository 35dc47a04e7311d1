"""Notifiers: the leading operator takes notices from the ledger's outbox, words them, and sends them.

Tenants choose the URLs and playbooks the text, so neither is trusted. A URL is a secret too: no status, log or error
here quotes one, or anything that a destination has answered.
"""
