"""Reads and writes fact caches, through which the Jobs of a namespace share Ansible's facts (a Job's `factCache`).

A cache has one encrypted entry for each host. A run (one attempt at a Job) sends only the facts that it has set, so
that overlapping Jobs keep each other's. PostgreSQL cannot read the entries, so the updates are merged here.
"""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from troupe_core.api.states import Phase, Reason
from troupe_core.database.connection import Database, RawRow
from troupe_core.protocol.facts import MAX_HOST_FACT_BYTES, HostFacts, entry_version
from troupe_core.protocol.link import MAX_FACT_BYTES, Batch, FactChanges, FactQuery, Outcome
from troupe_core.security.encryption import Cipher, RunCipher
from troupe_core.values.sizes import format_quantity

# This bounds how much is decompressed for one message, since the replica that sends it may not be trusted.
MAX_MERGED_BYTES = 256 * 2**20
HOW_TO_CLEAR = "gather less, use a name for each part of the hosts, or run troupe history clear-facts"
CACHE_OF_RUN = "troupe_cache_of_run(:run, :runner)"
ENTRIES = f"""
SELECT host, replace(encode(sealed, 'base64'), chr(10), '') AS sealed, extract(epoch FROM at)::float AS time,
    extract(epoch FROM now() - at)::float AS age
FROM {CACHE_OF_RUN} own JOIN fact USING (archive, cache) WHERE
"""
# Of the entry versions that a run already has, this finds those that have since been replaced or removed.
OUTDATED_VERSIONS = f"""
SELECT unnest(CAST(:known AS text[])) AS version FROM {CACHE_OF_RUN}
EXCEPT SELECT troupe_fact_version(sealed) FROM {CACHE_OF_RUN} own JOIN fact USING (archive, cache)
"""
WAS_REFUSED = """
SELECT 1 FROM run own JOIN run attempt USING (job_id, slice) WHERE own.id = :run AND attempt.facts_refused
"""
# An update is a host with its encrypted new facts, or with None if its facts were cleared.
Update = tuple[str, str | None]


class _Merger:
    """Applies a run's updates to the stored entries. The new ones go to `entries`, and refused hosts to `too_large`."""

    def __init__(self, cipher: RunCipher, stored: Sequence[RawRow]) -> None:
        self._cipher, self._bytes_left = cipher, MAX_MERGED_BYTES
        self._stored = {row.host: row for row in stored}
        self.entries: dict[str, str | None] = {}
        self.too_large: set[str] = set()

    def _decrypt(self, encrypted: str) -> HostFacts | None:
        plain = self._bytes_left > 0 and self._cipher.decrypt(encrypted, MAX_HOST_FACT_BYTES)
        self._bytes_left -= len(plain or b"")
        try:
            return HostFacts.decode(plain) if plain else None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None

    def apply(self, updates: list[Update]) -> None:
        for host, encrypted in updates:
            if encrypted is None:
                self.entries[host] = None
            elif merged := self._merge_entry(host, encrypted):
                self.entries[host] = merged
            # An update under an earlier key is dropped silently, since a new key empties every cache anyway.
            elif self._cipher.is_own(encrypted):
                self.too_large.add(host)

    def _merge_entry(self, host: str, encrypted: str) -> str | None:
        """Returns the host's new entry, or None if the update is unreadable or the entry would be too large."""
        row = None if host in self.entries else self._stored.get(host)
        # An entry that an earlier key has encrypted counts as not cached.
        earlier = self._decrypt(text) if (text := row.sealed if row else self.entries.get(host)) else None
        if (update := self._decrypt(encrypted)) is None:
            self._bytes_left -= MAX_HOST_FACT_BYTES  # The failed attempt may have decompressed this much.
            return None
        plain = update.apply_to(earlier, row.age if row else 0).encode()
        return self._cipher.encrypt(plain) if len(plain) <= MAX_HOST_FACT_BYTES else None


@dataclass(frozen=True)
class FactCaches:
    """Gives runs access to their Job's fact cache. If `runner` is set, only the runs of that runner have access."""

    db: Database
    cipher: Cipher
    runner: int | None

    async def read_changes(self, query: FactQuery) -> FactChanges:
        """Returns how the cache differs from the entry versions that the run already has."""
        values = {"run": query.run, "runner": self.runner, "known": query.known}
        gone = await self.db.column(OUTDATED_VERSIONS, **values)
        unknown = "troupe_fact_version(sealed) NOT IN (SELECT unnest(CAST(:known AS text[])))"
        new = await self.db.rows(ENTRIES + unknown, **values)
        return FactChanges(new=[(row.sealed, row.time) for row in new], gone=gone)

    async def store(self, batch: Batch) -> None:
        """Merges the facts in a batch of events into the Job's cache. It starts again if another Job writes first."""
        values = {"run": batch.run, "runner": self.runner}
        while caches := await self.db.rows(f"SELECT namespace, stored FROM {CACHE_OF_RUN}", **values):
            # A batch may be sent twice, so the events that are already stored are skipped.
            updates = [
                update
                for number, event in enumerate(batch.events, batch.first)
                if number > caches[0].stored and event.progress and event.progress.facts
                for update in event.progress.facts.items()
            ]
            stored = await self.db.rows(ENTRIES + "host = ANY (:hosts)", hosts=[*dict(updates)], **values)
            merger = _Merger(RunCipher(self.cipher.key_for(caches[0].namespace)), stored)
            await asyncio.to_thread(merger.apply, updates)
            facts = json.dumps(merger.entries)
            too_large = len(merger.too_large)
            versions = json.dumps({row.host: entry_version(row.sealed) for row in stored})
            if await self.db.call("update_facts", facts=facts, versions=versions, too_large=too_large, **values):
                return

    async def fail_if_facts_refused(self, run: UUID, outcome: Outcome) -> Outcome:
        """Turns a success into a failure if the cache refused any facts, since later Jobs would use outdated ones."""
        if outcome.ending != Phase.SUCCEEDED or not await self.db.rows(WAS_REFUSED, run=run):
            return outcome
        total, per_host = format_quantity(MAX_FACT_BYTES), format_quantity(MAX_HOST_FACT_BYTES)
        limits = f"{total} compressed, and {per_host} for one host"
        message = f"no task failed, but some facts did not fit into its factCache ({limits}); {HOW_TO_CLEAR}"
        failure = {"ending": Phase.FAILED, "reason": Reason.INPUT_TOO_LARGE, "message": message, "slices": None}
        return outcome.model_copy(update=failure)


async def clear_cache(db: Database, archive: UUID, cache: str) -> int:
    """Empties one of a namespace's caches, and returns the number of hosts that it held."""
    return int(await db.call("clear_facts", archive=archive, cache=cache))
