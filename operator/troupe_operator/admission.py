"""Takes a Job into the ledger once all that it needs exists, and passes on later changes."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from troupe_core import UID_ANNOTATION
from troupe_core.api.job import Credentials, JobSpec
from troupe_core.kube import Body, is_final
from troupe_core.ledger import jobs, runners
from troupe_core.ledger.database import Record
from troupe_core.plan import MAX_INPUT_BYTES, Inputs, memory_text
from troupe_operator import dependencies
from troupe_operator.context import ANY_RUNNER, Operator
from troupe_operator.dependencies import HopelessError
from troupe_operator.resources import NotUsableError, data_of, key_of, read_config_map, read_secret

LEDGER_LOST = "the database has lost its record of this Job, which had started; check the hosts before running it again"
# The parser of an assignment gives up at 200 levels.
MAX_VARS_DEPTH = 100
SUSPENDED = "suspended; set spec.suspend to false to go on"


async def admit(op: Operator, ring: Callable[[int], None], key: str) -> None:
    if (job := await op.jobs.get(key)) is None or is_final(job):
        return
    row = await witness(op, job)
    if op.jobs.was_deleted(job):  # Its deletion may have been handled before there was a row to retire.
        await jobs.retire(op.db, job["metadata"]["uid"])
    elif row is not None and row.finished_at is None:
        await _follow(op, ring, job, row)
    op.to_report.add(key)


async def witness(op: Operator, job: Body) -> Record | None:
    """The Job's row; or None, having ended it, if status shows that the ledger has lost what happened.

    The resource was read before the row, so in an intact ledger the row is never behind it.
    """
    metadata, status = job["metadata"], job.get("status", {})
    row = await jobs.record(op.db, metadata, job["spec"].get("locks", []))
    started = status.get("runsStarted", 0)
    if is_final(job):
        ending = status["phase"], status["reason"], status["message"]
    elif started > row.runs_started:
        ending = "Abandoned", "LedgerLost", LEDGER_LOST
    else:
        return row
    await jobs.overrule(op.db, row.id, *ending, runs_started=started, started_at=status.get("startTime"))
    await recover_results(op, job, row.id)
    return None


async def recover_results(op: Operator, job: Body, row: int) -> None:
    """A final status tells each host's result if it names all that are not `ok`, and they are of one kind."""
    hosts, failed = job.get("status", {}).get("hosts"), job.get("status", {}).get("failedHosts", [])
    is_whole = is_final(job) and hosts and hosts["total"] == hosts["ok"] + len(failed)
    if is_whole and not (hosts["failed"] and hosts["unreachable"]):
        await jobs.recover_results(op.db, row, failed, "unreachable" if hosts["unreachable"] else "failed")


async def _follow(op: Operator, ring: Callable[[int], None], job: Body, row: Record) -> None:
    metadata = job["metadata"]
    if job["spec"].get("abort") and row.abort_message is None:
        await jobs.abort(op.db, row.id, "aborted by spec.abort")
        return
    try:
        spec = JobSpec.model_validate(job["spec"])
        if row.queued_at is None:
            await _submit(op, ring, job, spec, row)
        elif row.key_id not in (None, op.seal.key_id):
            await jobs.reseal(op.db, op.seal, metadata["uid"], await _gather(op, job, spec))
    except ValidationError as invalid:
        problems = "; ".join(f"spec.{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors())
        await jobs.refuse(op.db, row.id, "InvalidSpec", problems, from_queue=False)
        return
    except HopelessError as hopeless:
        await jobs.refuse(op.db, row.id, hopeless.reason, str(hopeless), from_queue=False)
    except NotUsableError as missing:
        await jobs.hold(op.db, row.id, missing.reason, str(missing))
        # Secrets and ConfigMaps may not be watched, so they are looked for: often at first.
        age = time.time() - datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
        is_watched = missing.reason.startswith(("Runner", "WaitingForJob", "Suspended", "Restored"))
        op.to_admit.add_after(key_of(job), 60 if is_watched else min(max(age / 20, 1), 10))
    if metadata["generation"] > max(row.generation, 1):
        await jobs.steer(op.db, row.id, metadata["generation"], spec.priority, suspended=spec.suspend)


async def _submit(op: Operator, ring: Callable[[int], None], job: Body, spec: JobSpec, row: Record) -> None:
    metadata = job["metadata"]
    if metadata.get("annotations", {}).get(UID_ANNOTATION, metadata["uid"]) != metadata["uid"]:
        release = f"kubectl -n {metadata['namespace']} annotate tjob {metadata['name']} {UID_ANNOTATION}-"
        raise NotUsableError("Restored", f"this is a copy of a Job that may have run already; to run it: {release}")
    if spec.suspend:
        raise NotUsableError("Suspended", SUSPENDED)
    if _depth(spec.vars) > MAX_VARS_DEPTH:
        raise HopelessError("InvalidSpec", f"spec.vars is nested more than {MAX_VARS_DEPTH} levels deep")
    inputs = await _gather(op, job, spec)
    op.waiters[ANY_RUNNER].add(key_of(job))  # Before the look, so that a runner which appears meanwhile is not missed.
    runner = await _route(op, metadata["namespace"], spec)
    op.metrics.expect(metadata["namespace"], runner.name)
    await jobs.submit(op.db, op.seal, row.id, metadata["uid"], metadata["generation"], runner.id, spec, inputs)
    op.waiters[ANY_RUNNER].discard(key_of(job))
    ring(runner.id)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [one for one in level if isinstance(one, dict | list)]:
        depth += 1
        level = [item for one in level for item in (one.values() if isinstance(one, dict) else one)]
    return depth


async def _route(op: Operator, namespace: str, spec: JobSpec) -> Record:
    wanted = spec.runner_ref
    runner = await runners.route(
        op.db, namespace, wanted.namespace if wanted else None, wanted.name if wanted else None
    )
    if runner is None and wanted:
        where = wanted.namespace or namespace
        raise NotUsableError("RunnerMissing", f"waiting for the Runner '{wanted.name}' in the namespace '{where}'")
    if runner is None:
        raise NotUsableError("RunnerMissing", "waiting for a default Runner: mark one, or name one in spec.runnerRef")
    if not runner.admits:
        edit = f"kubectl -n {runner.namespace} edit runner {runner.name}"
        message = f"the Runner '{runner.name}' does not list '{namespace}' in spec.allowedNamespaces: {edit}"
        raise NotUsableError("RunnerNotAllowed", message)
    if runner.fingerprint is None:
        describe = f"kubectl -n {runner.namespace} describe runner {runner.name}"
        raise NotUsableError("RunnerNotReady", f"the Runner '{runner.name}' has no token yet: {describe}")
    return runner


async def _gather(op: Operator, job: Body, spec: JobSpec) -> Inputs:
    namespace = job["metadata"]["namespace"]
    inputs = await dependencies.inherited(op, job)
    credentials = spec.credentials or Credentials()
    references = [*(spec.vars_from or []), *(spec.env_from or []), *(spec.files_from or [])]
    passwords = [credentials.become_secret_ref, *(credentials.vault_secret_refs or [])]
    git = spec.source.git if spec.source else None
    secrets = [
        *(one.secret_ref for one in references),
        credentials.ssh_secret_ref,
        *passwords,
        git.secret_ref if git else None,
    ]
    config_maps = [*(one.config_map_ref for one in references), spec.source.config_map_ref if spec.source else None]

    for name in sorted({reference.name for reference in secrets if reference}):
        inputs.secrets[name] = data_of(await read_secret(op.kube, namespace, name, "job"))
    for name in sorted({reference.name for reference in config_maps if reference}):
        inputs.config_maps[name] = await read_config_map(op.kube, namespace, name)
    for reference in filter(None, passwords):
        if "password" not in inputs.secrets[reference.name]:
            edit = f"kubectl -n {namespace} edit secret {reference.name}"
            raise NotUsableError("SecretIncomplete", f"the Secret '{reference.name}' has no key 'password': {edit}")
    everything = (*inputs.secrets.values(), *inputs.config_maps.values())
    if sum(len(value) for data in everything for value in data.values()) > MAX_INPUT_BYTES:
        raise HopelessError(
            "InputTooLarge", f"its Secrets and ConfigMaps hold more than {memory_text(MAX_INPUT_BYTES)}"
        )
    return inputs
