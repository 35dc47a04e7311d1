"""Compares the ledger with a full list of the Jobs.

That finds deletions which no watch reported, since Troupe sets no finalizers, and rows that a restore or a failover
has set back. Claims pause from a change of the database server until this has run.
"""

import contextlib
from collections.abc import Callable

from troupe_core.kube.client import ApiError, is_final, path
from troupe_core.ledger import jobs, runners, upkeep
from troupe_core.ledger.migrate import migrate
from troupe_core.runtime.errors import RefusedError
from troupe_core.runtime.tasks import log
from troupe_operator.context import Operator
from troupe_operator.control.store import key_of
from troupe_operator.jobs.admission import witness

UNWITNESSED = "the database has changed, and the operator may not read this Job to learn whether it has run"


async def sweep(op: Operator, ring: Callable[[int], None]) -> None:
    if epoch := op.unverified_epoch:
        await migrate(op.db)  # A restored dump may be from an earlier release.
    for scope in op.scopes:
        try:
            await _compare(op, scope)
        except ApiError as error:
            if error.status != 403 or scope in (None, op.home):
                raise
            # The operator's Role goes when a namespace is deleted, and that must not stop all the others.
            log.warning("cannot list the Jobs in %s: %s", scope, error)
            if epoch:
                await jobs.give_up_namespace(op.db, str(scope), UNWITNESSED)
    op.has_listed_jobs = True
    declared = {f"{runner.namespace}/{runner.name}" for runner in await runners.present(op.db)}
    for key in filter(op.serves, declared | op.runners.held.keys()):
        with contextlib.suppress(ApiError):
            await op.runners.read(key)  # Its deletion may have been missed.
        op.to_declare.add(key)
    for awaited in [awaited for awaited, waiting in op.waiters.items() if not waiting & op.jobs.held.keys()]:
        del op.waiters[awaited]
    if epoch:
        await upkeep.hear_from_replicas(op.db)
        await upkeep.verify(op.db, epoch)
        log.info("the ledger agrees with the Jobs; runs may start")
        for runner in await runners.present(op.db):
            ring(runner.id)


async def _compare(op: Operator, scope: str | None) -> None:
    # Read before the list starts, so that a Job which is created meanwhile is not taken for deleted.
    unseen = await jobs.undeleted(op.db, scope)
    held = {key for key in op.jobs.held if scope in (None, key.partition("/")[0])}
    async for job in op.kube.each(path("jobs", scope)):
        held.discard(key_of(job))
        # A Job that the ledger has lost needs a row too, before the replicas say what they have run.
        if unseen.pop(job["metadata"]["uid"], op.unverified_epoch and not is_final(job)):
            with contextlib.suppress(RefusedError):
                await witness(op.db, job)
        if not is_final(job):
            op.jobs.see(job)
            op.to_admit.add(key_of(job))
    for uid in unseen:
        await jobs.retire(op.db, uid)
    for key in held:
        await op.jobs.read(key)


async def prune(op: Operator) -> None:
    await upkeep.prune(op.db, op.settings.keep_deleted_seconds)
    await upkeep.expire_learned(op.db, op.settings.keep_learned_seconds)
    for runner in await runners.forsaken(op.db, op.settings.runner_expiry_seconds):
        await runners.remove(op.db, runner)
