"""Watches the list of secrets that ansible-core 2.22 and later keeps for its own masking."""

from collections.abc import Callable, Iterable
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.installed import ANSIBLE_MASKS_SECRETS


def watch_registered_secrets(on_register: Callable[[list[str]], None]) -> None:
    if not ANSIBLE_MASKS_SECRETS:
        return
    from ansible.module_utils._internal._secrets import SecretMasker

    @around(SecretMasker, "register_secret_texts")
    def _(register: Wrapper, masker: Any, secrets: Iterable[str]) -> None:
        register(masker, texts := list(secrets))
        on_register(texts)
