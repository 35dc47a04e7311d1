"""Cryptography: the encryption of stored secrets and secret parameters, and tokens, signatures and certificates."""
