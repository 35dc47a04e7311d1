"""Gets a Job's commit, source and requirements from another runner, for a runner that cannot reach git or Galaxy.

The Runner's `sourcesFrom` names the runner that fetches. A run (one attempt at a Job) leaves a fetch request in the
database, waits until a replica of that runner has answered it, and then downloads the bundle, a tar file, in parts.
"""

import asyncio
from pathlib import Path
from typing import Any
from uuid import UUID

from troupe_core.protocol import relay
from troupe_core.protocol.link import Relayed
from troupe_core.runtime.errors import PermanentError, RefusedError, UnavailableError
from troupe_core.runtime.tasks import wait_for_event
from troupe_engine.protocol import now
from troupe_rte.prepare import bundles
from troupe_rte.prepare.errors import SourceError, SourceTooLargeError
from troupe_rte.prepare.workspace import Workspace, WriteLine, in_thread

POLL_SECONDS = 1
# After this long without a replica that fetches, the Job's output says what it is waiting for.
QUIET_SECONDS = 5
# This is long enough for the fetching runner to scale up from zero replicas, on a node that has yet to start.
MAX_WAIT_MINUTES = 10
OTHER_COMMIT = "is of another commit, as when the branch moves and the database is restored; run the Job again"


class RelayClient:
    """Makes all of one replica's relay calls, and repeats each while the database or the operator is unavailable."""

    def __init__(self, link: relay.RelayLink, incarnation: UUID) -> None:
        self._link, self.incarnation = link, incarnation
        self._transfer_lock = asyncio.Lock()

    async def send(self, call: relay.RelayRequest) -> relay.RelayReply:
        while True:
            try:
                return await self._link.relay(call)
            except UnavailableError:
                await asyncio.sleep(POLL_SECONDS / 2)
            except RefusedError as error:
                raise SourceError(f"the database cannot pass the source on: {error}") from None

    async def transfer_part(self, call: relay.RelayRequest) -> relay.RelayReply:
        """Uploads or downloads a part. Only one travels at a time, so heartbeats and output never wait behind more."""
        async with self._transfer_lock:
            return await self.send(call)


class RelayedSource:
    """Stands in for git and Galaxy while one run is prepared."""

    def __init__(self, client: RelayClient, run: UUID, terms: Relayed, commit: str | None, write: WriteLine) -> None:
        self._client, self._run, self._write_line, self.terms = client, run, write, terms
        self.poll_now = asyncio.Event()
        self.commit = commit
        """The commit that a bundle must be of."""
        self._subject: dict[str, Any] = {"incarnation": client.incarnation, "run": run}
        self._inventories: list[RelayedSource] = []

    def for_inventory(self, position: int, terms: Relayed) -> "RelayedSource":
        """Returns the same service for the source of the Inventory at this position in the Job's spec."""
        self._inventories.append(relayed := RelayedSource(self._client, self._run, terms, None, self._write_line))
        relayed._subject["inventory"] = position
        return relayed

    def wake(self) -> None:
        """Cuts the waits for the next poll short, because an answer may have arrived."""
        for relayed in (self, *self._inventories):
            relayed.poll_now.set()

    async def fetch_commit(self) -> str:
        """Returns the commit that the Job's git ref points to."""
        self.commit = (await self._request("commit")).commit
        return self.commit or ""

    async def fetch_folder(self, wanted: relay.Wanted, space: Workspace) -> Path:
        """Downloads the source or the requirements, verifies the bundle, and returns the folder with its files."""
        bundle, tree, limit = space.root / "bundle", space.root / "tree", space.machine.settings.rte_source_size
        while not await self._download(wanted, answer := await self._request(wanted), bundle, limit):
            await asyncio.sleep(POLL_SECONDS)
        await self._client.send(relay.ReleaseRequest(**self._subject, wanted=wanted))
        subject = f"the bundle from '{self.terms.runner}'"
        if await in_thread(lambda: bundles.compute_digest(bundle)) != answer.digest:
            raise SourceError(f"{subject} does not match its digest")
        if not (answer.commit or "").startswith(self.commit or ""):
            raise SourceError(f"{subject} {OTHER_COMMIT}")
        await in_thread(lambda: bundles.unpack(bundle, tree, limit))
        bundle.unlink()
        return tree

    async def _download(self, wanted: relay.Wanted, answer: relay.FetchAnswer, bundle: Path, limit: int) -> bool:
        """Returns False if the database has lost or replaced the bundle, and the run must ask again."""
        if (answer.parts - 1) * relay.PART_BYTES > limit:
            raise SourceTooLargeError(limit)
        with bundle.open("wb") as file:
            for number in range(answer.parts):
                read = relay.ReadPart(**self._subject, wanted=wanted, number=number)
                reply = await self._client.transfer_part(read)
                # After a crash of the database, another replica may have answered with a bundle of its own.
                if reply.content is None or reply.answer != answer:
                    return False
                file.write(reply.content)
        return True

    async def _request(self, wanted: relay.Wanted) -> relay.FetchAnswer:
        """Makes the fetch request, and polls until it is answered. Raises if fetching fails or nobody takes it up."""
        idle_since, has_logged_wait, runner = now(), False, self.terms.runner
        request = relay.RequestFetch(**self._subject, wanted=wanted)
        while True:
            self.poll_now.clear()
            asked_at = now()
            reply = await self._client.send(request)
            if reply.answer and (problem := reply.answer.problem):
                raise PermanentError(problem.reason, problem.message)
            if reply.answer:
                return reply.answer
            # A slow call means that the database was down, and that time does not count against the fetching runner.
            if reply.is_in_hand or now() - asked_at > QUIET_SECONDS:
                idle_since = now()
            if now() - idle_since > 60 * MAX_WAIT_MINUTES:
                message = f"no replica of the Runner '{runner}' has fetched the source in {MAX_WAIT_MINUTES} minutes"
                raise SourceError(f"{message}: is it running, and upgraded?")
            if now() - idle_since > QUIET_SECONDS and not has_logged_wait:
                has_logged_wait = True
                await self._write_line(f"Waiting for a replica of the Runner '{runner}' to fetch the source")
            await wait_for_event(self.poll_now, POLL_SECONDS)
