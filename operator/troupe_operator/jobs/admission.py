"""Queues a new Job in the database once its Project, Inventories, Secrets, ConfigMaps, dependencies and Runner exist.

It also passes later changes of the spec (abort, suspend, priority and continueRollout) on to the database. It writes
no status, except when the database cannot be reached.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from troupe_core.api.job import Job, JobStatus
from troupe_core.api.states import Phase, Reason
from troupe_core.database import definitions, jobs, recovery
from troupe_core.database.rows import JobRecord
from troupe_core.kube.client import ApiError
from troupe_core.launching.definitions import Definitions, has_references, resolved_job
from troupe_core.protocol.inputs import Inputs
from troupe_core.runtime.errors import NotUsableError, PermanentError, RefusedError, UnavailableError
from troupe_core.runtime.tasks import report_failure
from troupe_core.values.sizes import format_quantity
from troupe_operator.control.context import Component
from troupe_operator.control.definitions import DefinitionReader
from troupe_operator.control.workqueue import ArrivalOrder, Waiters
from troupe_operator.jobs import inputs, rollouts, routing, status, timing
from troupe_operator.jobs.dependencies import Dependencies
from troupe_operator.jobs.resource_writes import check_not_copy

# Jobs that have no usable Runner wait under this name, and are woken when any Runner changes.
ANY_RUNNER = "a runner"
# The definitions must fit into the Job's status, beside its spec.
MAX_DEFINITIONS_BYTES = 512 * 1024
OfferWork = Callable[[int], None]
"""Tells the runner with this id that it has runs to claim."""
AddStepInputs = Callable[[Inputs, Job, JobRecord], Awaitable[Inputs]]
"""Adds what a Launch gives to the Job of one of its steps. It raises if that Job must not run."""
CheckReady = Callable[[Job], Awaitable[None]]
"""Prepares the database for the Job. Raises NotUsableError if it cannot take the Job yet, as when it is nearly full."""
# No watch reports when these problems are fixed (the operator may not watch Secrets and ConfigMaps), so it polls.
POLLED_REASONS = (
    *(Reason.SECRET_MISSING, Reason.SECRET_NOT_LABELLED, Reason.SECRET_INCOMPLETE),
    *(Reason.CONFIG_MAP_MISSING, Reason.FORBIDDEN, Reason.WAITING_FOR_LAUNCH, Reason.LEDGER_FULL),
)
# These errors come from the Job's own content, so a retry would raise them again. Their text could quote a secret, so
# status shows only their type.
PERMANENT_ERRORS = (RefusedError, ValueError, TypeError, LookupError, ArithmeticError, RecursionError)


def definitions_in(namespace: str) -> str:
    """Returns the name under which Jobs wait for any change of a Project or an Inventory in the namespace."""
    return f"definitions in {namespace}"


@dataclass
class JobAdmission(Component):
    """Brings a Job's row in the database up to date with the Job's spec."""

    dependencies: Dependencies
    waiters: Waiters
    offer_work: OfferWork
    add_step_inputs: AddStepInputs
    check_ready: CheckReady
    arrival_order: ArrivalOrder = field(default_factory=ArrivalOrder)
    """Makes new Jobs get their rows in the order in which they arrived. Creation times are too coarse to sort by."""

    async def admit(self, key: str) -> float | None:
        """Reconciles one Job. Returns the seconds after which to do that again, or None if there is no need."""
        if (job := await self.stores[Job].get(key)) is None or job.is_final:
            return None
        try:
            async with self.arrival_order.wait_for_turn() if job.status.phase is None else contextlib.nullcontext():
                job = resolved_job(job, await DefinitionReader(self.context).load_for(job))
                row = await recovery.reconcile_with_status(self.db, job)
            if self.stores[Job].was_deleted(job):  # The deletion may have been handled before the row existed.
                await jobs.mark_deleted(self.db, job.uid)
            elif row and row.finished_at is None:
                return await self._apply_spec(job, row)
        except UnavailableError as error:
            # Only a first status is written. Otherwise an operator replica that reaches the database and one that does
            # not would overwrite each other's status for ever.
            if not isinstance(error, ApiError) and job.status.phase is None:
                await self.stores[Job].set_status(job, status.status_without_database(job, error, JobStatus))
            raise
        return None

    async def _apply_spec(self, job: Job, row: JobRecord) -> float | None:
        if job.spec.abort and row.abort_message is None:
            await jobs.abort(self.db, job.uid, job.abort_message)
            return None
        retry_seconds = None
        if row.queued_at is None:
            retry_seconds = await self._queue_or_record_reason(job, row)
        elif row.key_id not in (None, self.cipher.key_id):
            retry_seconds = await self._encrypt_again(job, row)
        if (generation := job.metadata.generation) > max(row.generation, 1):
            spec = job.spec
            await jobs.set_priority_and_suspension(self.db, job.uid, generation, spec.priority, suspended=spec.suspend)
        await rollouts.continue_if_asked(self.db, job, row)
        return retry_seconds

    async def _queue_or_record_reason(self, job: Job, row: JobRecord) -> float | None:
        try:
            if row.reason is None:  # A Job with a reason has been here before, and this check is too slow to repeat.
                inputs.check_nesting(job)
            await self._queue(job, row)
        except NotUsableError as missing:
            await jobs.set_pending_reason(self.db, job.uid, missing.reason, str(missing))
            age = time.time() - job.metadata.creation_timestamp.timestamp()
            # The longer a Job has waited, the less often it is polled.
            return min(max(age / 20, 1), 10) if missing.reason in POLLED_REASONS else 60
        except PermanentError as error:
            await self._fail(job, error.reason, str(error))
        except PERMANENT_ERRORS as error:
            report_failure(job.key, error)
            message = f"the operator cannot admit this Job: {type(error).__name__}; its log has more"
            await self._fail(job, Reason.OPERATOR_ERROR, message)
        return None

    async def _fail(self, job: Job, reason: Reason, message: str) -> None:
        # The Job may be running although the database does not know it, so its locks must stay held for a while.
        if reason == Reason.LEDGER_LOST:
            await recovery.force_final_phase(
                self.db, job.uid, Phase.ABANDONED, reason, message, runs_started=0, started_at=None
            )
        else:
            await jobs.refuse(self.db, job.uid, reason, message, from_queue=False)

    async def _queue(self, job: Job, row: JobRecord) -> None:
        check_not_copy(job)
        await timing.check_timing(self.kube, job)
        if job.spec.suspend:
            raise NotUsableError(Reason.SUSPENDED, status.SUSPENDED)
        await self.check_ready(job)
        found = await self._read_definitions(job)
        resolved = resolved_job(job, found)
        given = await self._read_inputs(resolved, row)
        self.waiters.add(ANY_RUNNER, job.key)
        runner = await routing.find_runner(self.db, resolved)
        if found:
            # They are stored last, so that an edit still reaches a Job that waits. Another operator may be first.
            if (stored := await definitions.store(self.db, job.uid, found, replace=False)) != found:
                await self._queue(resolved_job(job, stored), row)
                return
            await jobs.ensure_row(self.db, resolved)  # The history records the source that the Project stood for.
        self.metrics.init_runner_series(job.namespace, runner.name)
        await jobs.submit(self.db, self.cipher, row, resolved, runner.id, given, runner.sources_from)
        self.waiters.discard(ANY_RUNNER, job.key)
        self.waiters.discard(definitions_in(job.namespace), job.key)
        self.offer_work(runner.id)

    async def _read_definitions(self, job: Job) -> Definitions | None:
        if job.spec_error or not has_references(job.body["spec"]):
            return None
        self.waiters.add(definitions_in(job.namespace), job.key)
        found = await DefinitionReader(self.context).read(job.namespace, [job.body["spec"]])
        if len(found.model_dump_json().encode()) > MAX_DEFINITIONS_BYTES:
            limit = format_quantity(MAX_DEFINITIONS_BYTES)
            message = f"the specs of its Inventories hold more than {limit}; move their text to ConfigMaps"
            raise PermanentError(Reason.INPUT_TOO_LARGE, message)
        return found

    async def _encrypt_again(self, job: Job, row: JobRecord) -> float | None:
        """Reads and encrypts the Job's inputs again, because ENCRYPTION_SECRET has changed since it was queued."""
        try:
            await jobs.reencrypt_inputs(self.db, self.cipher, job.uid, await self._read_inputs(job, row))
        except (PermanentError, NotUsableError) as problem:
            permanent = isinstance(problem, PermanentError)
            await jobs.mark_inputs_missing(
                self.db, self.cipher, job.uid, problem.reason, str(problem), permanent=permanent
            )
            return 2
        return None

    async def _read_inputs(self, job: Job, row: JobRecord) -> Inputs:
        if job.spec_error:
            raise PermanentError(Reason.INVALID_SPEC, job.spec_error)
        inherited = await self.dependencies.collect_outputs(job)
        given = await inputs.add_referenced(self.kube, job.namespace, job.spec, inherited)
        return await self.add_step_inputs(given, job, row)
