"""Passes rotated credentials on to the Jobs that are held, whose Secrets were read when they were queued.

Only Secrets that do nothing but sign in are replaced, since an approval covers all others. This runs on a timer, so
that thousands of Jobs need no call to the API server at the moment when their window opens.
"""

import contextlib
from dataclasses import dataclass, field

from troupe_core.database import held_inputs
from troupe_core.database.held_inputs import HeldInputs
from troupe_core.kube.client import Kube
from troupe_core.protocol.inputs import Data
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_operator.control.context import Component
from troupe_operator.control.references import data_of, read_secret
from troupe_operator.jobs.inputs import check_contents

Versions = dict[str, str | None]
"""Maps the name of each of a Job's credentials to its resourceVersion, or to None if that Secret is not usable."""


class _Secrets:
    """Reads each Secret once, however many Jobs use it."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._versions: dict[tuple[str, str], str | None] = {}
        self.data: dict[tuple[str, str], Data] = {}

    async def read(self, namespace: str, names: set[str]) -> Versions:
        for name in names:
            if (namespace, name) not in self._versions:
                self._versions[namespace, name] = None
                with contextlib.suppress(NotUsableError):
                    secret = await read_secret(self._kube, namespace, name, "job")
                    self._versions[namespace, name] = secret["metadata"]["resourceVersion"]
                    self.data[namespace, name] = data_of(secret)
        return {name: self._versions[namespace, name] for name in names}


@dataclass
class HeldCredentials(Component):
    """Keeps the credentials of held Jobs up to date. A Job keeps its copy of a Secret that is no longer usable."""

    _compared: dict[HeldInputs, Versions] = field(default_factory=dict)
    """What each Job's inputs were last compared with, so that they are decrypted only after a change."""

    async def refresh(self) -> None:
        if not self.health.leading:
            return
        secrets, listed = _Secrets(self.kube), await held_inputs.list_held(self.db, self.cipher)
        self._compared = {held: self._compared[held] for held in listed if held in self._compared}
        for held in listed:
            known = self._compared.get(held)
            if known is None or known != await secrets.read(held.namespace, set(known)):
                self._compared[held] = await self._update(held, secrets)

    async def _update(self, held: HeldInputs, secrets: _Secrets) -> Versions:
        if not (loaded := await held_inputs.load(self.db, self.cipher, held)):
            return {}
        spec, inputs = loaded
        versions = await secrets.read(held.namespace, spec.credential_names)
        current = {name: secrets.data[held.namespace, name] for name, version in versions.items() if version}
        updated = inputs.model_copy(update={"secrets": inputs.secrets | current})
        if updated != inputs:
            with contextlib.suppress(NotUsableError, PermanentError):
                check_contents(held.namespace, spec, updated)
                await held_inputs.replace(self.db, self.cipher, held, updated)
        return versions
