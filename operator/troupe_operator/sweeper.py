"""Compares the ledger with a full list of the Jobs.

That finds deletions which no watch reported, since Troupe sets no finalizers, and rows that a restore or a failover
has set back. Claims pause from a change of the database server until this has run.
"""

from collections.abc import Callable

from troupe_core.kube import path
from troupe_core.ledger import jobs, runners, upkeep
from troupe_core.ledger.migrate import migrate
from troupe_core.program import log
from troupe_operator.admission import witness
from troupe_operator.context import Operator
from troupe_operator.resources import is_final, key_of


async def sweep(op: Operator, ring: Callable[[int], None]) -> None:
    if epoch := op.unverified_epoch:
        await migrate(op.db)  # A restored dump may be from an earlier release.
    for scope in op.scopes:
        # Read before the list starts, so that a Job which is created meanwhile is not taken for deleted.
        unseen = await jobs.undeleted(op.db, scope)
        held = {key for key in op.jobs.held if scope in (None, key.partition("/")[0])}
        async for job in op.kube.each(path("jobs", scope)):
            held.discard(key_of(job))
            if unseen.pop(job["metadata"]["uid"], False):
                await witness(op, job)
            if not is_final(job):
                op.to_admit.add(key_of(job))
        for uid in unseen:
            await jobs.retire(op.db, uid)
        for key in held:
            await op.jobs.read(key)
    declared = {f"{runner.namespace}/{runner.name}" for runner in await runners.present(op.db)}
    for key in filter(op.serves, declared | op.runners.held.keys()):
        await op.runners.read(key)  # Its deletion may have been missed.
        op.to_declare.add(key)
    for awaited in [awaited for awaited, waiting in op.waiters.items() if not waiting & op.jobs.held.keys()]:
        del op.waiters[awaited]
    if epoch:
        await upkeep.verify(op.db, epoch)
        log.info("the ledger agrees with the Jobs; runs may start")
        for runner in await runners.present(op.db):
            ring(runner.id)


async def prune(op: Operator) -> None:
    await upkeep.prune(op.db, op.settings.keep_deleted_seconds)
    for runner in await runners.forsaken(op.db, op.settings.runner_expiry_seconds):
        await runners.remove(op.db, runner)
