"""Takes a Job into the ledger once all that it needs exists, and passes on later changes."""

import time
from collections.abc import Callable
from datetime import datetime

import yaml
from pydantic import ValidationError

from troupe_core import UID_ANNOTATION
from troupe_core.api.job import Credentials, JobSpec
from troupe_core.kube.client import ApiError, Body, is_final
from troupe_core.ledger import jobs, runners
from troupe_core.ledger.database import Database, Record
from troupe_core.protocol.inputs import MAX_INPUT_BYTES, Inputs
from troupe_core.runtime.errors import RefusedError, UnavailableError
from troupe_core.runtime.tasks import report_failure
from troupe_core.values import nesting
from troupe_core.values.sizes import memory_text
from troupe_operator.context import ANY_RUNNER, Operator
from troupe_operator.control.store import NotUsableError, data_of, key_of, read_config_map, read_secret
from troupe_operator.jobs import dependencies, status
from troupe_operator.jobs.dependencies import HopelessError

LEDGER_LOST = "the database has lost its record of this Job, which had started; check the hosts before running it again"
# They follow from the Job's own content, and would come again at every try. Their text could hold a secret.
LASTING_ERRORS = (RefusedError, ValueError, TypeError, LookupError, ArithmeticError, RecursionError)


async def admit(op: Operator, ring: Callable[[int], None], key: str) -> None:
    if (job := await op.jobs.get(key)) is None or is_final(job):
        return
    try:
        row = await witness(op.db, job)
        if op.jobs.was_deleted(job):  # Its deletion may have been handled before there was a row to retire.
            await jobs.retire(op.db, job["metadata"]["uid"])
        elif row is not None and row.finished_at is None:
            await _follow(op, ring, job, row)
    except UnavailableError as error:
        # Only a first status: an operator that reaches the ledger and one that does not would take turns for ever.
        if not isinstance(error, ApiError) and "phase" not in job["status"]:
            await op.jobs.written(job, await op.kube.set_status(job, status.without_ledger(job, error)))
        raise
    op.to_report.add(key)


async def witness(db: Database, job: Body) -> Record | None:
    """The Job's row; or None, having ended it, if status shows that the ledger has lost what happened.

    The resource was read before the row, so in an intact ledger the row is never behind it.
    """
    metadata, shown = job["metadata"], job.get("status", {})
    row = await jobs.record(db, metadata, job["spec"].get("locks", []))
    started = shown.get("runsStarted", 0)
    if is_final(job):
        ending = shown["phase"], shown.get("reason", ""), shown.get("message", "")
    elif started > row.runs_started:
        ending = "Abandoned", "LedgerLost", LEDGER_LOST
    else:
        return row
    await jobs.overrule(db, row.id, *ending, runs_started=started, started_at=shown.get("startTime"))
    await recover_results(db, job, row.id)
    return None


async def recover_results(db: Database, job: Body, row: int) -> None:
    """A final status tells each host's result if it names all that are not `ok`, and they are of one kind."""
    hosts, failed = job.get("status", {}).get("hosts"), job.get("status", {}).get("failedHosts", [])
    is_whole = is_final(job) and hosts and hosts["total"] == hosts["ok"] + len(failed)
    if is_whole and not (hosts["failed"] and hosts["unreachable"]):
        await jobs.recover_results(db, row, failed, "unreachable" if hosts["unreachable"] else "failed")


async def _follow(op: Operator, ring: Callable[[int], None], job: Body, row: Record) -> None:
    metadata = job["metadata"]
    if job["spec"].get("abort") and row.abort_message is None:
        await jobs.abort(op.db, row.id, "aborted by spec.abort")
        return
    try:
        spec = JobSpec.model_validate(job["spec"])
        if row.queued_at is None:
            if row.reason is None:  # Once, and not at each look for what it waits for.
                _check_nesting(spec)
            await _submit(op, ring, job, spec, row)
        elif row.key_id not in (None, op.seal.key_id):
            await _reseal(op, job, spec, row)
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
    except LASTING_ERRORS as error:
        report_failure(key_of(job), error)
        message = f"the operator cannot admit this Job: {type(error).__name__}; its log has more"
        await jobs.refuse(op.db, row.id, "OperatorError", message, from_queue=False)
        return
    if metadata["generation"] > max(row.generation, 1):
        await jobs.steer(op.db, row.id, metadata["generation"], spec.priority, suspended=spec.suspend)


async def _submit(op: Operator, ring: Callable[[int], None], job: Body, spec: JobSpec, row: Record) -> None:
    metadata = job["metadata"]
    if metadata.get("annotations", {}).get(UID_ANNOTATION, metadata["uid"]) != metadata["uid"]:
        release = f"kubectl -n {metadata['namespace']} annotate tjob {metadata['name']} {UID_ANNOTATION}-"
        raise NotUsableError("Restored", f"this is a copy of a Job that may have run already; to run it: {release}")
    if spec.suspend:
        raise NotUsableError("Suspended", status.SUSPENDED)
    inputs = await _gather(op, job, spec)
    op.waiters[ANY_RUNNER].add(key_of(job))  # Before the look, so that a runner which appears meanwhile is not missed.
    runner = await _route(op, metadata["namespace"], spec)
    op.metrics.expect(metadata["namespace"], runner.name)
    await jobs.submit(op.db, op.seal, row.id, metadata["uid"], metadata["generation"], runner.id, spec, inputs)
    op.waiters[ANY_RUNNER].discard(key_of(job))
    ring(runner.id)


def _check_nesting(spec: JobSpec) -> None:
    if nesting.is_too_deep(spec.vars):
        raise HopelessError("InvalidSpec", f"spec.vars is {nesting.TOO_DEEP}")
    try:
        nesting.check_yaml(spec.vars_yaml or "")
    except nesting.TooComplexError as error:
        raise HopelessError("InvalidSpec", f"spec.varsYaml is {error}") from None
    except yaml.YAMLError:
        pass  # The RTE says what is wrong with it, along with the faults that only loading finds.


async def _reseal(op: Operator, job: Body, spec: JobSpec, row: Record) -> None:
    try:
        await jobs.reseal(op.db, op.seal, job["metadata"]["uid"], await _gather(op, job, spec))
    except (HopelessError, NotUsableError) as problem:
        for_good = isinstance(problem, HopelessError)
        await jobs.lack_inputs(op.db, op.seal, row.id, problem.reason, str(problem), for_good=for_good)
        op.to_admit.add_after(key_of(job), 2)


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
