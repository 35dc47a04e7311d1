"""Encrypts text in Ansible Vault's format. Starting `ansible-vault` instead would cost a second for each call."""

import hashlib
import hmac
import os
import textwrap

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes


def encrypt_vault(text, label=None, password="vault-password"):
    """Returns the content of a vault file. `label` is the vault ID in its header."""
    salt = os.urandom(32)
    keys = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 10_000, 80)
    padder = padding.PKCS7(128).padder()
    encryptor = Cipher(algorithms.AES(keys[:32]), modes.CTR(keys[64:])).encryptor()
    encrypted = encryptor.update(padder.update(text.encode()) + padder.finalize())
    body = "\n".join(part.hex() for part in (salt, hmac.digest(keys[32:64], encrypted, "sha256"), encrypted))
    header = f"$ANSIBLE_VAULT;1.2;AES256;{label}" if label else "$ANSIBLE_VAULT;1.1;AES256"
    return "\n".join([header, *textwrap.wrap(body.encode().hex(), 80), ""])


def vault_variable(name, text):
    """Returns YAML that defines one variable with an encrypted value, as `ansible-vault encrypt_string` does."""
    return f"{name}: !vault |\n{textwrap.indent(encrypt_vault(text), '  ')}"
