"""Writes a Job's fact cache (`spec.factCache`) to the file that its playbook reads, and keeps that file up to date.

The facts come from the database, encrypted. The file has one line of JSON for each host, and is only appended to.
`troupe_engine.patches.fact_cache` reads it inside Ansible.
"""

import asyncio
import contextlib
import json
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import BinaryIO

from troupe_core.api.states import Reason
from troupe_core.protocol.facts import HostFacts, entry_version
from troupe_core.protocol.link import Assignment, FactChanges, FactQuery, Link
from troupe_core.runtime.errors import PermanentError, RefusedError, UnavailableError
from troupe_core.runtime.tasks import log
from troupe_core.security.encryption import RunCipher
from troupe_core.values.sizes import format_quantity
from troupe_engine.protocol import CachedFacts, PlaybookOptions, PlaybookUpdate
from troupe_engine.secret_list import SecretList
from troupe_rte.prepare.inputs import encode_texts
from troupe_rte.prepare.workspace import in_thread

MAX_DECRYPTED_BYTES = 256 * 2**20
# If the database does not answer within this time, the playbook continues with the facts that it has.
REFRESH_SECONDS = 3
OnUpdate = Callable[[PlaybookUpdate], Awaitable[None]]


def write_entries(file: BinaryIO, cipher: RunCipher, entries: Iterable[tuple[str, float]]) -> set[str]:
    """Decrypts `entries`, each with the time it was stored, into `file`. Returns the secrets to mask in them.

    An entry that was encrypted with an earlier key cannot be read, and counts as not cached.
    """
    masks, bytes_left = set[str](), MAX_DECRYPTED_BYTES
    for encrypted, time in entries:
        if not (plain := cipher.decrypt(encrypted, MAX_DECRYPTED_BYTES)):
            continue
        if (bytes_left := bytes_left - len(plain)) < 0:
            excess = f"the Job's factCache holds more than {format_quantity(MAX_DECRYPTED_BYTES)} of JSON"
            raise PermanentError(Reason.INPUT_TOO_LARGE, f"{excess}; run troupe history clear-facts")
        entry = HostFacts.decode(plain)
        masks.update(entry.masks)
        line = CachedFacts(host=entry.host, facts=entry.facts, time=time, version=entry_version(encrypted))
        file.write(json.dumps(line).encode() + b"\n")
    return masks


def with_refresh(on_update: OnUpdate, assignment: Assignment, options: PlaybookOptions, link: Link) -> OnUpdate:
    """Wraps `on_update`, the handler of messages from the Ansible process, so that it also answers `refresh_facts`.

    That message asks for the changes that other Jobs have made to the cache since this run last looked.
    """
    known = {*map(entry_version, assignment.facts)}

    def append(path: str, changes: FactChanges) -> None:
        # The playbook may have replaced the file with a symlink or a pipe, and this process is not sandboxed.
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, "ab") as file, contextlib.closing(SecretList(options["workspace"])) as secrets:
            file.write(json.dumps({"gone": changes.gone}).encode() + b"\n")
            secrets.add(encode_texts(write_entries(file, RunCipher(assignment.key), changes.new)))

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
            known.update(entry_version(encrypted) for encrypted, _ in changes.new)

    async def handle_update(update: PlaybookUpdate) -> None:
        if update.get("refresh_facts") and (path := options["facts"]):
            await refresh(path)
        await on_update(update)

    return handle_update
