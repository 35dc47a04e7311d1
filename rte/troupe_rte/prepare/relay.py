"""Gets a run's commit, source and requirements from the runner that fetches for this one."""

import asyncio
from pathlib import Path
from uuid import UUID

from troupe_core.api.states import Reason
from troupe_core.protocol.link import Relayed
from troupe_core.protocol.relay import PART_BYTES, Answer, Ask, News, Read, RelayLink, Release, Step, Wanted
from troupe_core.runtime.errors import PermanentError, RefusedError, UnavailableError
from troupe_core.runtime.tasks import wait_for_event
from troupe_rte.engine.protocol import now
from troupe_rte.prepare import bundles
from troupe_rte.prepare.workspace import Say, Workspace, in_thread, too_large

POLL_SECONDS = 1
QUIET_SECONDS = 5
# Long enough for a pool to scale up from nothing, on a node that is yet to start.
PATIENCE_MINUTES = 10
OTHER_COMMIT = "is of another commit, as when the branch moves and the database is restored; run the Job again"


class Courier:
    """One for each replica. It carries one part at a time, so that heartbeats and output never wait behind more."""

    def __init__(self, link: RelayLink, incarnation: UUID) -> None:
        self._link, self.incarnation = link, incarnation
        self._carrying = asyncio.Lock()

    async def send(self, step: Step) -> News:
        while True:
            try:
                return await self._link.relay(step)
            except UnavailableError:
                await asyncio.sleep(POLL_SECONDS / 2)
            except RefusedError as error:
                raise PermanentError(Reason.SOURCE_ERROR, f"the ledger cannot pass the source on: {error}") from None

    async def carry(self, step: Step) -> News:
        async with self._carrying:
            return await self.send(step)


class Relay:
    def __init__(self, courier: Courier, run: UUID, terms: Relayed, commit: str | None, say: Say) -> None:
        self._courier, self._run, self._say, self.terms = courier, run, say, terms
        self.look_again = asyncio.Event()
        self._commit = commit

    async def commit(self) -> str:
        self._commit = (await self._answer("commit")).commit
        return self._commit or ""

    async def folder(self, wanted: Wanted, space: Workspace) -> Path:
        bundle, tree, limit = space.root / "bundle", space.root / "tree", space.host.settings.rte_source_size
        while not await self._download(wanted, answer := await self._answer(wanted), bundle, limit):
            await asyncio.sleep(POLL_SECONDS)
        await self._courier.send(Release(incarnation=self._courier.incarnation, run=self._run, wanted=wanted))
        if await in_thread(lambda: bundles.digest_of(bundle)) != answer.digest:
            raise PermanentError(
                Reason.SOURCE_ERROR, f"the bundle from '{self.terms.runner}' does not match its digest"
            )
        if not (answer.commit or "").startswith(self._commit or ""):
            raise PermanentError(Reason.SOURCE_ERROR, f"the bundle from '{self.terms.runner}' {OTHER_COMMIT}")
        await in_thread(lambda: bundles.unpack(bundle, tree, limit))
        bundle.unlink()
        return tree

    async def _download(self, wanted: Wanted, answer: Answer, bundle: Path, limit: int) -> bool:
        if (answer.parts - 1) * PART_BYTES > limit:
            raise too_large(limit)
        with bundle.open("wb") as file:
            for number in range(answer.parts):
                read = Read(incarnation=self._courier.incarnation, run=self._run, wanted=wanted, number=number)
                news = await self._courier.carry(read)
                # After a crash of the database, another replica may have answered with a bundle of its own.
                if news.content is None or news.answer != answer:
                    return False
                file.write(news.content)
        return True

    async def _answer(self, wanted: Wanted) -> Answer:
        untaken_since, has_said, runner = now(), False, self.terms.runner
        while True:
            self.look_again.clear()
            asked = now()
            news = await self._courier.send(Ask(incarnation=self._courier.incarnation, run=self._run, wanted=wanted))
            if news.answer and (problem := news.answer.problem):
                raise PermanentError(problem.reason, problem.message)
            if news.answer:
                return news.answer
            if news.is_in_hand or now() - asked > QUIET_SECONDS:  # An outage is not that runner's fault.
                untaken_since = now()
            if now() - untaken_since > 60 * PATIENCE_MINUTES:
                silent = f"no replica of the Runner '{runner}' has fetched the source in {PATIENCE_MINUTES} minutes"
                raise PermanentError(Reason.SOURCE_ERROR, f"{silent}: is it running, and upgraded?")
            if now() - untaken_since > QUIET_SECONDS and not has_said:
                has_said = True
                await self._say(f"Waiting for a replica of the Runner '{runner}' to fetch the source")
            await wait_for_event(self.look_again, POLL_SECONDS)
