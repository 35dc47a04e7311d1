"""Carries out one run, which is one attempt at a Job or at a slice of its hosts.

It prepares a workspace, starts ansible-playbook, and writes the output, the artifacts and the result to a spool on
disk, from where they are sent to the database. The run is over when the database has acknowledged the result.
"""

import asyncio
import contextlib
import os
from dataclasses import dataclass
from datetime import UTC, datetime

from troupe_core.api.states import Phase, Reason
from troupe_core.protocol.inputs import InputRecord
from troupe_core.protocol.link import Assignment, Event, Outcome, Slice, SlicePlacement
from troupe_core.protocol.listing import LISTED_PLAYBOOK, UNMATCHED_PATTERN, UNMATCHED_PREFIX
from troupe_core.protocol.relay import RelayLink
from troupe_core.runtime.errors import PermanentError
from troupe_core.runtime.tasks import log
from troupe_core.security.encryption import RunCipher
from troupe_engine.masking import Masker, TooManySecretsError
from troupe_engine.protocol import Exit, Report, Request, now
from troupe_engine.secret_list import SecretList
from troupe_rte.engine_client import Engine, SupervisedProcess
from troupe_rte.output import outcome
from troupe_rte.output.artifacts import collect_artifacts
from troupe_rte.output.events import EventStream, listed_host_event, troupe_line_event
from troupe_rte.output.results import ProgressEvents
from troupe_rte.output.spool import RunSpool
from troupe_rte.prepare import cached_facts, command, inputs, layout
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.checkouts import Checkouts
from troupe_rte.prepare.machine import Machine
from troupe_rte.prepare.playbook_search import find_playbooks
from troupe_rte.prepare.relay import RelayClient, RelayedSource
from troupe_rte.prepare.stored_state import HostAliases, StoredState
from troupe_rte.prepare.workspace import Workspace, in_thread, open_workspace


@dataclass(frozen=True)
class SharedResources:
    """What all runs in one process of the RTE, the service that runs Ansible, share."""

    machine: Machine
    engine: Engine
    cache: Cache
    link: RelayLink


class Run:
    """Call `complete` once. `stop` and `extend_lease` may be called at any time while it is in progress."""

    def __init__(
        self, assignment: Assignment, resources: SharedResources, spool: RunSpool, lease: float, client: RelayClient
    ) -> None:
        self.assignment = assignment
        self._resources = resources
        self.ended = asyncio.Event()
        """Is set when the run's processes are dead and its result is in the spool, though perhaps not yet delivered."""
        self._spool = spool
        self._lease = lease
        self._deadline = None if assignment.seconds_left is None else now() + assignment.seconds_left
        self._masker = Masker()
        self._stop_result: Outcome | None = None
        self._preparing: asyncio.Timeout | None = None
        self._process: SupervisedProcess | None = None
        self.relay: RelayedSource | None = None
        if terms := assignment.relayed:
            self.relay = RelayedSource(client, assignment.run, terms, assignment.revision, self._log_line)

    def stop(self, result: Outcome) -> None:
        """Ends the run with this result. A playbook that has already ended keeps its own."""
        self._stop_result = self._stop_result or result
        if self._process:
            self._process.stop()
        elif self._preparing and not self._preparing.expired():
            self._preparing.reschedule(0)

    def extend_lease(self, until: float) -> None:
        """If a lock or a retry waits for this run, it is killed when the lease ends, so that two never overlap."""
        self._lease = max(self._lease, until)
        if self._process and self.assignment.fenced:
            self._process.extend_lease(self._lease)

    async def complete(self) -> Outcome:
        sending = asyncio.create_task(self._spool.deliver(self._resources.link))
        try:
            result = await self._execute()
        except PermanentError as error:
            result = outcome.failed(error.reason, self._masker.text(str(error)))
        except Exception as error:
            # Only the masked text is logged: a traceback could show a secret.
            problem = self._masker.text(f"the RTE met an error: {type(error).__name__}: {error}")
            log.error("%s/%s: %s", self.assignment.namespace, self.assignment.name, problem)
            result = outcome.failed(Reason.RTE_ERROR, problem)
            if self._process:
                result = outcome.abandoned(Reason.RTE_ERROR, problem).model_copy(update={"hosts_known": False})
        self._spool.close(result)
        self.ended.set()
        await sending
        return result

    async def _log_line(self, line: str) -> None:
        await self._write([troupe_line_event(self._masker.text(line))])

    def _encrypt_record(self, record: InputRecord) -> str:
        return RunCipher(self.assignment.key).encrypt(record.model_dump_json().encode())

    async def _execute(self) -> Outcome:
        # This Job records a step's inputs for an approval, but only the operator's part of them, so nothing is fetched.
        if (step := self.assignment.inputs.step) and step.record and step.is_record_partial:
            result = outcome.ended(Phase.SUCCEEDED, Reason.SUCCEEDED, "")
            return result.model_copy(update={"recorded_inputs": self._encrypt_record(step.record)})
        try:
            self._masker.add(inputs.secret_values(self.assignment, with_git=True))
        except TooManySecretsError as error:
            raise PermanentError(Reason.INPUT_TOO_LARGE, str(error)) from None
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(0 if self._stop_result else self.assignment.seconds_left) as self._preparing:
                    checkouts = await self._check_out(stack)
                    if self.assignment.spec.list_playbooks:
                        return await self._list_playbooks(checkouts.playbook.space)
                    request, aliases = await self._prepare(checkouts, stack)
            except TimeoutError:
                return self._stop_result or outcome.timed_out(self.assignment)
            finally:
                self._preparing = None
            if self._stop_result:
                return self._stop_result
            result = await self._run_playbook(request, aliases)
            workspace, is_preview = checkouts.playbook.space.root, request["playbook"]["is_preview"]
            await collect_artifacts(workspace, self._masker, self._write, is_preview=is_preview)
            return result

    async def _check_out(self, stack: contextlib.AsyncExitStack) -> Checkouts:
        assignment, shared = self.assignment, self._resources
        space = await stack.enter_async_context(open_workspace(shared.machine, shared.engine))
        checkouts = Checkouts(space, assignment, shared.cache, self.relay, self._log_line)
        await checkouts.fetch()
        revision, inventories = checkouts.playbook.revision, checkouts.inventory_revisions
        if (revision or inventories) and not (assignment.revision or assignment.inventory_revisions):
            await self._spool.record_revision(revision, shared.link, inventories)
        return checkouts

    async def _list_playbooks(self, space: Workspace) -> Outcome:
        paths = await in_thread(lambda: find_playbooks(space.directory))
        await self._write([self._listing_event(LISTED_PLAYBOOK, path) for path in paths])
        return outcome.ended(Phase.SUCCEEDED, Reason.SUCCEEDED, "")

    def _listing_event(self, kind: str, text: str) -> Event:
        return Event(kind=kind, at=datetime.now(UTC), stdout=f"{self._masker.text(text)}\n")

    async def _prepare(self, checkouts: Checkouts, stack: contextlib.AsyncExitStack) -> tuple[Request, HostAliases]:
        assignment, space = self.assignment, checkouts.playbook.space
        found = await layout.find_layout(space, assignment.spec, space.env | checkouts.playbook.env, self._log_line)
        await checkouts.install_requirements(found, stack)
        stored = StoredState(assignment)
        if assignment.checkpoints or assignment.spec.fact_cache:
            await in_thread(lambda: stored.decrypt_into(space))
        self._share_secrets(stack, space, stored)
        return await command.build_request(checkouts, found, stored), stored.aliases

    def _share_secrets(self, stack: contextlib.AsyncExitStack, space: Workspace, stored: StoredState) -> None:
        """Gives Ansible's process the secrets to mask, and masks here those that it finds, such as vault values."""
        secrets = stack.enter_context(contextlib.closing(SecretList(str(space.root))))
        secrets.add(inputs.secret_values(self.assignment, with_git=False) + inputs.encode_texts(stored.secrets))
        self._masker.set_secret_source(secrets.read_new)
        stack.callback(self._masker.set_secret_source, tuple)

    async def _write(self, events: list[Event]) -> None:
        await self._spool.write(events, self._resources.link)

    async def _run_playbook(self, request: Request, aliases: HostAliases) -> Outcome:
        project = os.path.join(request["playbook"]["workspace"], "project")
        progress = ProgressEvents(self.assignment, self._masker, aliases, project)
        stream = EventStream(self._masker, self._resources.machine.settings.rte_output_size, progress.rows, project)
        request["deadline"] = self._deadline
        request["lease"] = self._lease if self.assignment.fenced else None
        self._process = process = await self._resources.engine.start(request)
        self.extend_lease(self._lease)
        if self._stop_result:
            process.stop()
        async with progress.writing_to(self._write) as on_update:
            on_update = cached_facts.with_refresh(on_update, self.assignment, request["playbook"], self._resources.link)
            process_exit = await process.wait(lambda chunk: self._write(stream.feed(chunk)), on_update)
        result = self._decide_outcome(process_exit, process.report, progress, project).model_copy()
        if result.ending == Phase.SUCCEEDED and (planned := process.report.get("slices")) is not None:
            result.slices = [
                Slice(hosts=[*map(aliases.masked, one["hosts"])], scope=SlicePlacement(**one["scope"]))
                for one in planned
            ]
        if (step := self.assignment.inputs.step) and step.record and (targets := process.report.get("targets")):
            result.recorded_inputs = self._encrypt_record(InputRecord.model_validate(dict(step.record) | dict(targets)))
        result.left_out = process.report.get("left_out", [])
        progress.close(is_last_run=result.ending == Phase.SUCCEEDED and not result.slices)
        listed = (listed_host_event(*entry, self._masker) for entry in process.report.get("inventory", {}).items())
        patterns = process.report.get("unmatched_patterns", [])
        unmatched = (self._listing_event(UNMATCHED_PATTERN, UNMATCHED_PREFIX + pattern) for pattern in patterns)
        await self._write([*stream.finish(), *listed, *unmatched, *progress.events()])
        return result.model_copy(update=dict(progress.outputs))

    def _decide_outcome(self, process_exit: Exit, report: Report, progress: ProgressEvents, project: str) -> Outcome:
        match process_exit["cause"]:
            case "exited":
                if problem := report.get("problem"):
                    problem["message"] = self._masker.text(problem["message"]).replace(f"{project}/", "")
                    problem["message"] = problem["message"].replace(f"{os.path.dirname(project)}/inventories/", "")
                rows = sorted(progress.rows.values(), key=lambda row: row.host)
                return outcome.from_exit_code(self.assignment, process_exit["code"], report, rows)
            case "deadline":
                return outcome.timed_out(self.assignment)
            case "lease":
                cause = "the RTE lost touch with the database and stopped the run"
                return outcome.abandoned(Reason.LEASE_EXPIRED, cause)
            case _:
                return self._stop_result or outcome.abandoned(Reason.PROCESS_KILLED, "the run's supervisor was killed")
