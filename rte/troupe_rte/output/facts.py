"""Collects the facts that a playbook sets, and encrypts them for the Job's fact cache (`spec.factCache`)."""

import json
from dataclasses import replace

from troupe_core.protocol.facts import HostFacts
from troupe_core.security.encryption import RunCipher
from troupe_engine.masking import Masker
from troupe_engine.protocol import NewFacts


class FactUpdates:
    """The changes to each host's facts that are waiting to be written to the spool, the on-disk queue to the database.

    Several changes to one host are merged into one. None means that the host's facts were cleared.
    """

    def __init__(self, masker: Masker, cipher: RunCipher) -> None:
        self._masker, self._cipher = masker, cipher
        self._pending: dict[str, HostFacts | None] = {}

    def __len__(self) -> int:
        return len(self._pending)

    def add(self, shown_name: str, new: NewFacts) -> None:
        """`shown_name` is the host's name as users see it, which differs from the real one if that holds a secret."""
        if (text := new["facts"]) is None:
            self._pending[shown_name] = None
            return
        earlier = self._pending.get(shown_name)
        was_cleared = earlier is None and shown_name in self._pending
        update = HostFacts(new["host"], json.loads(text), timeout=new["timeout"], replaces=was_cleared)
        self._pending[shown_name] = update.apply_to(earlier)

    def take(self) -> dict[str, str | None]:
        """Returns the encrypted changes by host, and forgets them."""
        pending, self._pending = self._pending, {}
        return {name: self._encrypt(update) if update else None for name, update in pending.items()}

    def _encrypt(self, update: HostFacts) -> str:
        """The secrets that occur in the facts are stored with them, so that a later Job can mask them too."""
        text = update.text()
        masks = sorted({text[start:end] for start, end in self._masker.spans(text)})
        return self._cipher.encrypt(replace(update, masks=masks).encode())
