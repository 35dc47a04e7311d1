"""Takes a Job into the ledger once all that it needs exists, and passes on later changes."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from troupe_core import UID_ANNOTATION
from troupe_core.api.job import Job, JobStatus
from troupe_core.api.states import Phase, Reason
from troupe_core.database import jobs
from troupe_core.database.connection import Database
from troupe_core.database.rows import JobRecord
from troupe_core.kube.client import ApiError, Kube
from troupe_core.protocol.inputs import Inputs
from troupe_core.runtime.errors import NotUsableError, PermanentError, RefusedError, UnavailableError
from troupe_core.runtime.tasks import report_failure
from troupe_core.security.encryption import Cipher
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Store
from troupe_operator.control.workqueue import Turns, Waiters
from troupe_operator.jobs import inputs, routing, status
from troupe_operator.jobs.dependencies import Dependencies
from troupe_operator.jobs.recovery import reconcile_with_status

ANY_RUNNER = "a runner"
OfferWork = Callable[[int], None]
"""Tells a runner, by its id, that it has runs to claim."""
AddStepInputs = Callable[[Inputs, Job, JobRecord], Awaitable[Inputs]]
"""For the Job of a Launch's step. It raises for one that is not to run."""
CheckReady = Callable[[Job], Awaitable[None]]
"""It raises if the ledger cannot take the Job yet."""
# No watch tells when these are mended: the operator may not watch Secrets and ConfigMaps.
UNWATCHED = (
    *(Reason.SECRET_MISSING, Reason.SECRET_NOT_LABELLED, Reason.SECRET_INCOMPLETE),
    *(Reason.CONFIG_MAP_MISSING, Reason.FORBIDDEN, Reason.WAITING_FOR_LAUNCH, Reason.LEDGER_FULL),
)
# They follow from the Job's own content, and would come again at every try. Their text could hold a secret.
LASTING_ERRORS = (RefusedError, ValueError, TypeError, LookupError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Admission:
    db: Database
    cipher: Cipher
    kube: Kube
    store: Store[Job]
    dependencies: Dependencies
    waiters: Waiters
    metrics: Metrics
    offer_work: OfferWork
    add_step_inputs: AddStepInputs
    check_ready: CheckReady
    arrivals: Turns = field(default_factory=Turns)
    """Creation times are whole seconds, so the rows' order must be the order in which the Jobs were heard of."""

    async def admit(self, key: str) -> float | None:
        if (job := await self.store.get(key)) is None or job.is_final:
            return None
        try:
            async with self.arrivals.take() if job.status.phase is None else contextlib.nullcontext():
                row = await reconcile_with_status(self.db, job)
            if self.store.was_deleted(job):  # Its deletion may have been handled before there was a row to retire.
                await jobs.retire(self.db, job.uid)
            elif row and row.finished_at is None:
                return await self._follow(job, row)
        except UnavailableError as error:
            # Only a first status: an operator that reaches the ledger and one that does not would take turns for ever.
            if not isinstance(error, ApiError) and job.status.phase is None:
                await self.store.set_status(job, status.without_ledger(job, error, JobStatus))
            raise
        return None

    async def _follow(self, job: Job, row: JobRecord) -> float | None:
        if job.spec.abort and row.abort_message is None:
            await jobs.abort(self.db, job.uid, job.abort_message)
            return None
        again = None
        if row.queued_at is None:
            again = await self._queue_or_say_why_not(job, row)
        elif row.key_id not in (None, self.cipher.key_id):
            again = await self._seal_anew(job, row)
        if (generation := job.metadata.generation) > max(row.generation, 1):
            spec = job.spec
            await jobs.set_priority_and_suspension(self.db, job.uid, generation, spec.priority, suspended=spec.suspend)
        return again

    async def _queue_or_say_why_not(self, job: Job, row: JobRecord) -> float | None:
        try:
            if row.reason is None:  # Once, and not at each look for what it waits for.
                inputs.check_nesting(job)
            await self._queue(job, row)
        except NotUsableError as missing:
            await jobs.hold(self.db, job.uid, missing.reason, str(missing))
            age = time.time() - job.metadata.creation_timestamp.timestamp()
            return min(max(age / 20, 1), 10) if missing.reason in UNWATCHED else 60
        except PermanentError as hopeless:
            await self._give_up(job, hopeless.reason, str(hopeless))
        except LASTING_ERRORS as error:
            report_failure(job.key, error)
            message = f"the operator cannot admit this Job: {type(error).__name__}; its log has more"
            await self._give_up(job, Reason.OPERATOR_ERROR, message)
        return None

    async def _give_up(self, job: Job, reason: Reason, message: str) -> None:
        if reason == Reason.LEDGER_LOST:  # A claim may be lost too, so its locks must be fenced.
            await jobs.force_ending(self.db, job.uid, Phase.ABANDONED, reason, message, runs_started=0, started_at=None)
        else:
            await jobs.refuse(self.db, job.uid, reason, message, from_queue=False)

    async def _queue(self, job: Job, row: JobRecord) -> None:
        if job.is_copy:
            release = f"kubectl -n {job.namespace} annotate tjob {job.name} {UID_ANNOTATION}-"
            message = f"this is a copy of a Job that may have run already; to run it: {release}"
            raise NotUsableError(Reason.RESTORED, message)
        if job.spec.suspend:
            raise NotUsableError(Reason.SUSPENDED, status.SUSPENDED)
        await self.check_ready(job)
        given = await self._gather(job, row)
        self.waiters.add(ANY_RUNNER, job.key)
        runner = await routing.runner_for(self.db, job)
        self.metrics.expect(job.namespace, runner.name)
        await jobs.submit(self.db, self.cipher, row, job, runner.id, given, runner.sources_from)
        self.waiters.discard(ANY_RUNNER, job.key)
        self.offer_work(runner.id)

    async def _seal_anew(self, job: Job, row: JobRecord) -> float | None:
        """After ENCRYPTION_SECRET has changed."""
        try:
            await jobs.reseal(self.db, self.cipher, job.uid, await self._gather(job, row))
        except (PermanentError, NotUsableError) as problem:
            for_good = isinstance(problem, PermanentError)
            await jobs.lack_inputs(self.db, self.cipher, job.uid, problem.reason, str(problem), for_good=for_good)
            return 2
        return None

    async def _gather(self, job: Job, row: JobRecord) -> Inputs:
        if job.spec_error:
            raise PermanentError(Reason.INVALID_SPEC, job.spec_error)
        given = await inputs.add_referenced(self.kube, job.namespace, job.spec, await self.dependencies.inherited(job))
        return await self.add_step_inputs(given, job, row)
