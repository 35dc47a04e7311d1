"""Fetches sources and requirements on behalf of runners that cannot reach git or Galaxy themselves.

Such a runner's run (one attempt at a Job) leaves a fetch request in the database. This replica takes the request,
fetches as it would for a Job of its own, and uploads the files as a bundle, a tar file in parts. Fetching takes none of
the replica's Job slots, since the run that waits for it already holds a slot elsewhere.
"""

import asyncio
import contextlib
import math
from functools import partial
from pathlib import Path
from uuid import UUID

from troupe_core.api.states import Reason
from troupe_core.protocol import relay
from troupe_core.protocol.link import MAX_MESSAGE_CHARS
from troupe_core.protocol.relay import AnswerRequest, FetchAnswer, FetchProblem, FetchRequest, PutPart, TakeRequest
from troupe_core.runtime.errors import PermanentError
from troupe_core.runtime.tasks import report_failure
from troupe_core.values.sizes import format_quantity
from troupe_engine.masking import Masker
from troupe_rte.prepare import bundles, git, inputs, layout, requirements, sources
from troupe_rte.prepare.relay import POLL_SECONDS, RelayClient
from troupe_rte.prepare.workspace import in_thread, open_workspace
from troupe_rte.replica.run import SharedResources


async def _discard_line(_: str) -> None:
    """Drops a line of progress, since the run that asked writes its own to the Job's output."""


def _failed_answer(reason: Reason, message: str) -> FetchAnswer:
    return FetchAnswer(problem=FetchProblem(reason=reason, message=message.replace("\0", "")[:MAX_MESSAGE_CHARS]))


class SourceFetcher:
    """Takes fetch requests from the database, and works on each in an asyncio task of its own."""

    def __init__(self, resources: SharedResources, client: RelayClient) -> None:
        self._resources, self._client = resources, client
        self._max_requests = min(resources.machine.settings.rte_max_jobs or math.inf, relay.MAX_FETCH_REQUESTS)
        # This maps the id of each request in progress to its task.
        self.held: dict[UUID, asyncio.Task[None]] = {}
        # The replica sets this when the reply to a heartbeat suggests that there is something to start or to stop.
        self.poll_now = asyncio.Event()

    async def serve(self) -> None:
        try:
            while await self.poll_now.wait():
                self.poll_now.clear()
                try:
                    await self._poll()
                except Exception as error:  # The next heartbeat triggers another try.
                    report_failure("cannot take fetch requests", error)
        finally:
            for task in self.held.values():
                task.cancel()
            await asyncio.gather(*self.held.values(), return_exceptions=True)

    async def _poll(self) -> None:
        """Cancels the requests that no run waits for any more, and starts at most one new one."""
        has_room = len(self.held) < self._max_requests
        take = TakeRequest(incarnation=self._client.incarnation, held=[*self.held], has_room=has_room)
        reply = await self._client.send(take)
        for obsolete in self.held.keys() & reply.stop:
            if not self.held[obsolete].cancelling():  # A second cancellation would interrupt its cleanup.
                self.held[obsolete].cancel()
        if request := reply.errand:
            self.held[request.id] = task = asyncio.create_task(self._answer_request(request))
            task.add_done_callback(lambda _: self._forget_request(request.id))
            self.poll_now.set()

    def _forget_request(self, request_id: UUID) -> None:
        if len(self.held) >= self._max_requests:
            self.poll_now.set()
        del self.held[request_id]

    async def _answer_request(self, request: FetchRequest) -> None:
        """Fetches, and sends the outcome. An error's text may quote a credential, so it is masked."""
        masker = Masker()
        async with contextlib.AsyncExitStack() as stack:
            try:
                masker.add(inputs.secret_values(request.run, with_git=True))
                answer = await self._fetch(request, stack)
            except PermanentError as error:
                answer = _failed_answer(error.reason, masker.text(str(error)))
            except Exception as error:
                problem = f"the RTE that fetches the source hit an error: {type(error).__name__}: {error}"
                answer = _failed_answer(Reason.RTE_ERROR, masker.text(problem))
            await self._client.send(
                AnswerRequest(incarnation=self._client.incarnation, errand=request.id, answer=answer)
            )

    async def _fetch(self, request: FetchRequest, stack: contextlib.AsyncExitStack) -> FetchAnswer:
        run = request.run
        space = await stack.enter_async_context(open_workspace(self._resources.machine, self._resources.engine))
        inputs.write_files(space, run)
        downloads = sources.Downloads(space, run, env := inputs.job_env(space, run), self._resources.cache, relay=None)
        commit = await downloads.commit(run.revision)
        if commit and run.spec.source and (source := run.spec.source.git):
            if request.wanted == "commit":
                return FetchAnswer(commit=commit)
            if request.wanted == "source":
                tree = await stack.enter_async_context(downloads.tree(source, commit))
                return await self._upload(request, tree, git.read_head_commit(tree))
        # The requirements files are part of the source, so that is checked out first.
        if request.wanted == "requirements" and run.spec.may_download:
            revision = await sources.copy_source(space, run, downloads, commit, _discard_line)
            sources.enter_directory(space, run.spec.source)
            found = await layout.find_layout(space, run.spec, space.env | env, _discard_line)
            installed = requirements.install_requirements(space, found, revision, downloads, _discard_line)
            if packages := await stack.enter_async_context(installed):
                return await self._upload(request, packages, revision)
        raise PermanentError(Reason.SOURCE_ERROR, f"the Job has no {request.wanted} to fetch")

    async def _upload(self, request: FetchRequest, folder: Path, commit: str | None) -> FetchAnswer:
        """Packs and uploads the folder. Each reply names the next part, so parts already stored are skipped."""
        async with open_workspace(self._resources.machine, self._resources.engine) as space:
            bundle = space.root / "bundle"
            await in_thread(lambda: bundles.pack(folder, bundle))
            if (parts := math.ceil(bundle.stat().st_size / relay.PART_BYTES)) > relay.MAX_PARTS:
                limit = format_quantity(relay.MAX_BUNDLE_BYTES)
                raise PermanentError(Reason.SOURCE_TOO_LARGE, f"more than {limit} cannot pass between runners")
            digest, number = await in_thread(lambda: bundles.compute_digest(bundle)), 0
            put = partial(PutPart, incarnation=self._client.incarnation, errand=request.id, digest=digest, parts=parts)
            with bundle.open("rb") as file:
                while number < parts:
                    file.seek(number * relay.PART_BYTES)
                    reply = await self._client.transfer_part(put(number=number, content=file.read(relay.PART_BYTES)))
                    if reply.next_part == relay.NO_ROOM:
                        await asyncio.sleep(POLL_SECONDS)
                    else:
                        number = parts if reply.next_part is None else reply.next_part
        return FetchAnswer(commit=commit, digest=digest, parts=parts)
