"""One run, from its assignment to its acknowledged result."""

import asyncio
import contextlib
import os
from dataclasses import dataclass

from troupe_core.api.states import Phase, Reason
from troupe_core.protocol.inputs import InputRecord
from troupe_core.protocol.link import Assignment, Event, Outcome, Scope, Slice
from troupe_core.protocol.relay import RelayLink
from troupe_core.runtime.errors import PermanentError
from troupe_core.runtime.tasks import log
from troupe_core.security.encryption import RunCipher
from troupe_rte.engine.client import Engine, Process
from troupe_rte.engine.masking import Masker, TooManySecretsError
from troupe_rte.engine.protocol import Exit, Report, Request, now
from troupe_rte.engine.secret_list import SecretList
from troupe_rte.output import outcome
from troupe_rte.output.events import EventStream, listed_host, own_line
from troupe_rte.output.results import Results
from troupe_rte.output.spool import RunSpool
from troupe_rte.prepare import approval, cached_facts, command, inputs, layout, requirements, sources
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.handover import Aliases, Handover
from troupe_rte.prepare.host import Host
from troupe_rte.prepare.relay import Courier, Relay
from troupe_rte.prepare.workspace import Workspace, in_thread, workspace


@dataclass(frozen=True)
class Facilities:
    """What all runs of an RTE share."""

    host: Host
    engine: Engine
    cache: Cache
    link: RelayLink


class Run:
    def __init__(
        self, assignment: Assignment, facilities: Facilities, spool: RunSpool, lease: float, courier: Courier
    ) -> None:
        self.assignment = assignment
        self._facilities = facilities
        self.ended = asyncio.Event()
        """Its processes are dead and its result is spooled, though perhaps not delivered."""
        self._spool = spool
        self._lease = lease
        self._deadline = None if assignment.seconds_left is None else now() + assignment.seconds_left
        self._masker = Masker()
        self._stopped_as: Outcome | None = None
        self._preparing: asyncio.Timeout | None = None
        self._process: Process | None = None
        terms = assignment.relayed
        self.relay = Relay(courier, assignment.run, terms, assignment.revision, self._say) if terms else None

    def stop(self, ending: Outcome) -> None:
        """A playbook that has already ended keeps its own result."""
        self._stopped_as = self._stopped_as or ending
        if self._process:
            self._process.stop()
        elif self._preparing and not self._preparing.expired():
            self._preparing.reschedule(0)

    def extend_lease(self, until: float) -> None:
        self._lease = max(self._lease, until)
        if self._process and self.assignment.fenced:
            self._process.extend_lease(self._lease)

    async def complete(self) -> Outcome:
        shipping = asyncio.create_task(self._spool.ship(self._facilities.link))
        try:
            result = await self._execute()
        except PermanentError as error:
            result = outcome.ended(Phase.FAILED, error.reason, self._masker.text(str(error)))
        except Exception as error:
            # Only the masked text is logged: a traceback could show a secret.
            problem = self._masker.text(f"the RTE met an error: {type(error).__name__}: {error}")
            log.error("%s/%s: %s", self.assignment.namespace, self.assignment.name, problem)
            result = outcome.ended(Phase.FAILED, Reason.RTE_ERROR, problem)
            if self._process:
                result = outcome.abandoned(Reason.RTE_ERROR, problem).model_copy(update={"hosts_known": False})
        self._spool.close(result)
        self.ended.set()
        await shipping
        return result

    async def _say(self, line: str) -> None:
        await self._write([own_line(self._masker.text(line))])

    def _sealed(self, record: InputRecord) -> str:
        return RunCipher(self.assignment.key).encrypt(record.model_dump_json().encode())

    async def _execute(self) -> Outcome:
        if (step := self.assignment.inputs.step) and step.record and step.is_record_partial:
            result = outcome.ended(Phase.SUCCEEDED, Reason.SUCCEEDED, "")
            return result.model_copy(update={"recorded_inputs": self._sealed(step.record)})
        try:
            self._masker.add(inputs.secret_values(self.assignment, with_git=True))
        except TooManySecretsError as error:
            raise PermanentError(Reason.INPUT_TOO_LARGE, str(error)) from None
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(0 if self._stopped_as else self.assignment.seconds_left) as self._preparing:
                    request, aliases = await self._prepare(stack)
            except TimeoutError:
                return self._stopped_as or outcome.timed_out(self.assignment)
            finally:
                self._preparing = None
            return self._stopped_as or await self._play(request, aliases)

    async def _prepare(self, stack: contextlib.AsyncExitStack) -> tuple[Request, Aliases]:
        assignment, shared = self.assignment, self._facilities
        space = await stack.enter_async_context(workspace(shared.host, shared.engine))
        inputs.write_files(space, assignment)
        env = inputs.job_env(space, assignment)
        downloads = sources.Downloads(space, assignment, env, self.relay)
        revision = await sources.check_out(space, assignment, shared.cache, downloads, self._say)
        await approval.cover_source(space, assignment)
        if revision and not assignment.revision:
            await self._spool.record_revision(revision, shared.link)
        found = await layout.find(space, assignment.spec, space.env | env, self._say)
        installed = requirements.installed(space, found, revision, shared.cache, downloads, self._say)
        packages = await stack.enter_async_context(installed)
        approval.cover_requirements(packages, assignment)
        handover = Handover(assignment)
        if assignment.learned or assignment.spec.fact_cache:
            await in_thread(lambda: handover.unpack(space))
        self._share_secrets(
            stack, space, inputs.secret_values(assignment, with_git=False) + inputs.encoded(handover.masks)
        )
        return await command.build(space, assignment, found, packages, revision, handover, env), handover.aliases

    def _share_secrets(self, stack: contextlib.AsyncExitStack, space: Workspace, values: list[bytes]) -> None:
        secrets = stack.enter_context(contextlib.closing(SecretList(str(space.root))))
        secrets.add(values)
        self._masker.follow(secrets.news)
        stack.callback(self._masker.follow, tuple)

    async def _write(self, events: list[Event]) -> None:
        await self._spool.write(events, self._facilities.link)

    async def _play(self, request: Request, aliases: Aliases) -> Outcome:
        project = os.path.join(request["playbook"]["workspace"], "project")
        results = Results(self.assignment, self._masker, aliases, project)
        stream = EventStream(self._masker, self._facilities.host.settings.rte_output_size, results.rows, project)
        request["deadline"] = self._deadline
        request["lease"] = self._lease if self.assignment.fenced else None
        self._process = process = await self._facilities.engine.start(request)
        self.extend_lease(self._lease)
        if self._stopped_as:
            process.stop()
        async with results.written_with(self._write) as on_note:
            on_note = cached_facts.with_refresh(on_note, self.assignment, request["playbook"], self._facilities.link)
            ending = await process.wait(lambda chunk: self._write(stream.feed(chunk)), on_note)
        result = self._judge(ending, process.report, results, project).model_copy()
        if result.ending == Phase.SUCCEEDED and (planned := process.report.get("slices")) is not None:
            result.slices = [
                Slice(hosts=[*map(aliases.shown, one["hosts"])], scope=Scope(**one["scope"])) for one in planned
            ]
        if (step := self.assignment.inputs.step) and step.record and (targets := process.report.get("targets")):
            result.recorded_inputs = self._sealed(InputRecord.model_validate(dict(step.record) | dict(targets)))
        result.left_out = process.report.get("left_out", [])
        results.close(is_last_run=result.ending == Phase.SUCCEEDED and not result.slices)
        listed = (listed_host(*entry, self._masker) for entry in process.report.get("inventory", {}).items())
        await self._write([*stream.finish(), *listed, *results.events()])
        return result.model_copy(update=dict(results.outputs))

    def _judge(self, ending: Exit, report: Report, results: Results, project: str) -> Outcome:
        match ending["cause"]:
            case "exited":
                if problem := report.get("problem"):
                    problem["message"] = self._masker.text(problem["message"]).replace(f"{project}/", "")
                rows = sorted(results.rows.values(), key=lambda row: row.host)
                return outcome.judge(self.assignment, ending["code"], report, rows)
            case "deadline":
                return outcome.timed_out(self.assignment)
            case "lease":
                return outcome.abandoned(Reason.LEASE_EXPIRED, "the RTE lost touch with the ledger and stopped the run")
            case _:
                return self._stopped_as or outcome.abandoned(Reason.PROCESS_KILLED, "the run's supervisor was killed")
