"""Writes a Job's cached facts to the file that its playbook reads them from, and keeps that file up to date."""

import asyncio
import contextlib
import json
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import BinaryIO

from troupe_core.api.states import Reason
from troupe_core.protocol.facts import HostFacts, version_of
from troupe_core.protocol.link import Assignment, FactChanges, FactQuery, Link
from troupe_core.runtime.errors import PermanentError, RefusedError, UnavailableError
from troupe_core.runtime.tasks import log
from troupe_core.security.encryption import RunCipher
from troupe_core.values.sizes import memory_text
from troupe_rte.engine.protocol import CachedFacts, Note, PlaybookOptions
from troupe_rte.engine.secret_list import SecretList
from troupe_rte.prepare.inputs import encoded
from troupe_rte.prepare.workspace import in_thread

MAX_OPENED_BYTES = 256 * 2**20
# A playbook does not wait for the database. It goes on with the facts that it has.
REFRESH_SECONDS = 3
OnNote = Callable[[Note], Awaitable[None]]


def write_entries(file: BinaryIO, cipher: RunCipher, entries: Iterable[tuple[str, float]]) -> set[str]:
    """Returns the secrets in them. An entry that an earlier key has encrypted counts as not cached."""
    masks, room = set[str](), MAX_OPENED_BYTES
    for sealed, time in entries:
        if not (plain := cipher.decrypt(sealed, MAX_OPENED_BYTES)):
            continue
        if (room := room - len(plain)) < 0:
            excess = f"its factCache holds more than {memory_text(MAX_OPENED_BYTES)} of JSON"
            raise PermanentError(Reason.INPUT_TOO_LARGE, f"{excess}; run troupe history clear-facts")
        entry = HostFacts.decode(plain)
        masks.update(entry.masks)
        line = CachedFacts(host=entry.host, facts=entry.facts, time=time, version=version_of(sealed))
        file.write(json.dumps(line).encode() + b"\n")
    return masks


def with_refresh(on_note: OnNote, assignment: Assignment, options: PlaybookOptions, link: Link) -> OnNote:
    """Adds to `on_note` that it fetches what other Jobs have changed in the cache, when the playbook asks for that."""
    known = {*map(version_of, assignment.facts)}

    def append(path: str, changes: FactChanges) -> None:
        # The playbook may have put a link or a pipe in the file's place.
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, "ab") as file, contextlib.closing(SecretList(options["workspace"])) as secrets:
            file.write(json.dumps({"gone": changes.gone}).encode() + b"\n")
            secrets.add(encoded(write_entries(file, RunCipher(assignment.key), changes.new)))

    async def refresh(path: str) -> None:
        try:
            async with asyncio.timeout(REFRESH_SECONDS):
                changes = await link.facts(FactQuery(run=assignment.run, known=[*known]))
        except (TimeoutError, UnavailableError, RefusedError) as error:
            log.warning("%s/%s cannot refresh its facts: %r", assignment.namespace, assignment.name, error)
            return
        if changes.new or changes.gone:
            await in_thread(lambda: append(path, changes))
            known.difference_update(changes.gone)
            known.update(version_of(sealed) for sealed, _ in changes.new)

    async def refreshing(note: Note) -> None:
        if note.get("refresh_facts") and (path := options["facts"]):
            await refresh(path)
        await on_note(note)

    return refreshing
