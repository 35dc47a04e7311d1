"""Fetches for the runs of other runners. An errand takes no slot, since a run elsewhere holds one and waits."""

import asyncio
import contextlib
import math
from functools import partial
from pathlib import Path
from uuid import UUID

from troupe_core.api.states import Reason
from troupe_core.protocol import relay
from troupe_core.protocol.link import MAX_MESSAGE_CHARS
from troupe_core.protocol.relay import Answer, FetchRequest, Problem, Put, Take, Tell
from troupe_core.runtime.errors import PermanentError
from troupe_core.runtime.tasks import report_failure
from troupe_core.values.sizes import memory_text
from troupe_rte.engine.masking import Masker
from troupe_rte.prepare import bundles, git, inputs, layout, requirements, sources
from troupe_rte.prepare.relay import POLL_SECONDS, Courier
from troupe_rte.prepare.workspace import in_thread, workspace
from troupe_rte.replica.run import Facilities


async def _say_nothing(_: str) -> None:
    """The run that asked says these lines itself."""


def _failure(reason: Reason, message: str) -> Answer:
    return Answer(problem=Problem(reason=reason, message=message.replace("\0", "")[:MAX_MESSAGE_CHARS]))


class FetchRequests:
    def __init__(self, facilities: Facilities, courier: Courier) -> None:
        self._shared, self._courier = facilities, courier
        self._most = min(facilities.host.settings.rte_max_jobs or relay.MAX_ERRANDS, relay.MAX_ERRANDS)
        self.held: dict[UUID, asyncio.Task[None]] = {}
        self.look_now = asyncio.Event()

    async def serve(self) -> None:
        try:
            while await self.look_now.wait():
                self.look_now.clear()
                try:
                    await self._look()
                except Exception as error:  # The next heartbeat tells of them again.
                    report_failure("cannot take errands", error)
        finally:
            for task in self.held.values():
                task.cancel()
            await asyncio.gather(*self.held.values(), return_exceptions=True)

    async def _look(self) -> None:
        take = Take(incarnation=self._courier.incarnation, held=[*self.held], has_room=len(self.held) < self._most)
        news = await self._courier.send(take)
        for unwanted in self.held.keys() & news.stop:
            if not self.held[unwanted].cancelling():  # A second time would cut its tidying short.
                self.held[unwanted].cancel()
        if errand := news.errand:
            self.held[errand.id] = task = asyncio.create_task(self._see_through(errand))
            task.add_done_callback(lambda _: self._let_go(errand.id))
            self.look_now.set()

    def _let_go(self, errand: UUID) -> None:
        if len(self.held) >= self._most:
            self.look_now.set()
        del self.held[errand]

    async def _see_through(self, errand: FetchRequest) -> None:
        masker = Masker()
        async with contextlib.AsyncExitStack() as stack:
            try:
                masker.add(inputs.secret_values(errand.run, with_git=True))
                answer = await self._fetch(errand, stack)
            except PermanentError as error:
                answer = _failure(error.reason, masker.text(str(error)))
            except Exception as error:
                problem = f"the RTE that fetches met an error: {type(error).__name__}: {error}"
                answer = _failure(Reason.RTE_ERROR, masker.text(problem))
            await self._courier.send(Tell(incarnation=self._courier.incarnation, errand=errand.id, answer=answer))

    async def _fetch(self, errand: FetchRequest, stack: contextlib.AsyncExitStack) -> Answer:
        run, cache = errand.run, self._shared.cache
        space = await stack.enter_async_context(workspace(self._shared.host, self._shared.engine))
        inputs.write_files(space, run)
        downloads = sources.Downloads(space, run, env := inputs.job_env(space, run), relay=None)
        if run.spec.source and (source := run.spec.source.git):
            fetching = await stack.enter_async_context(downloads.workspace())
            run.revision = commit = await downloads.commit(fetching, source, run.revision)
            if errand.wanted == "commit":
                return Answer(commit=commit)
            if errand.wanted == "source":
                tree = await stack.enter_async_context(downloads.tree(fetching, source, commit, cache))
                return await self._upload(errand, tree, git.head_of(tree))
        if errand.wanted == "requirements" and run.spec.may_download:
            revision = await sources.check_out(space, run, cache, downloads, _say_nothing)
            found = await layout.find(space, run.spec, space.env | env, _say_nothing)
            installed = requirements.installed(space, found, revision, cache, downloads, _say_nothing)
            if packages := await stack.enter_async_context(installed):
                return await self._upload(errand, packages, revision)
        raise PermanentError(Reason.SOURCE_ERROR, f"the Job has no {errand.wanted} to fetch")

    async def _upload(self, errand: FetchRequest, folder: Path, commit: str | None) -> Answer:
        async with workspace(self._shared.host, self._shared.engine) as space:
            bundle = space.root / "bundle"
            await in_thread(lambda: bundles.pack(folder, bundle))
            if (parts := math.ceil(bundle.stat().st_size / relay.PART_BYTES)) > relay.MAX_PARTS:
                limit = memory_text(relay.MAX_BUNDLE_BYTES)
                raise PermanentError(Reason.SOURCE_TOO_LARGE, f"more than {limit} cannot pass between runners")
            digest, number = await in_thread(lambda: bundles.digest_of(bundle)), 0
            put = partial(Put, incarnation=self._courier.incarnation, errand=errand.id, digest=digest, parts=parts)
            with bundle.open("rb") as file:
                while number < parts:
                    file.seek(number * relay.PART_BYTES)
                    news = await self._courier.carry(put(number=number, content=file.read(relay.PART_BYTES)))
                    if news.next_part == relay.NO_ROOM:
                        await asyncio.sleep(POLL_SECONDS)
                    else:
                        number = parts if news.next_part is None else news.next_part
        return Answer(commit=commit, digest=digest, parts=parts)
