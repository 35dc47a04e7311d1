"""The operator's changes to the `job` table and its queries on it. Most changes call a function in `sql/jobs.sql`.

A Job is first recorded, which gives it a row. Once its inputs have been read it is submitted to a runner's queue, where
a replica claims its runs. A run is one attempt at the Job, or at one slice of its hosts.
"""

import json
from datetime import datetime

from cryptography.exceptions import InvalidTag

from troupe_core import TEMPLATE_LABEL
from troupe_core.api.job import Job
from troupe_core.api.states import Reason
from troupe_core.database import archive_records, rollouts, windows
from troupe_core.database.connection import Database, DatabaseRestoredError
from troupe_core.database.rows import JobBrief, JobRecord, JobView, PhaseCount, SlotWaiter
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.link import MAX_JOB_OUTPUTS_BYTES
from troupe_core.security.encryption import Cipher
from troupe_core.values.sizes import parse_quantity

MAX_RUNS_SHOWN = 20
MAX_FAILED_HOSTS_SHOWN = 100
# Selects the rows whose resources still exist, in one namespace or, if that is null, in all.
UNDELETED = "deleted_at IS NULL AND namespace = coalesce(:namespace, namespace)"
# A held job is `Pending`. The generated column says `Queued`, because changing it would rewrite the whole table.
PHASE = f"CASE WHEN phase = 'Queued' AND {windows.IS_HELD} THEN 'Pending' ELSE phase END"
# True if a runner has replicas, and all of them are from the last release and so claim nothing.
LACKS_PROTOCOL = """
SELECT bool_and(protocol < troupe_protocol()) FROM replica WHERE runner_id = j.runner_id AND troupe_is_alive(replica)
"""

# Selects a `JobView`. It is one statement, so that all parts of a status come from the same snapshot.
VIEW = f"""
SELECT j.id, j.uid, j.namespace, j.generation, j.log_key, j.key_id, j.blocker, j.hold, j.ending, j.reason, j.message,
    {PHASE} AS phase,
    j.abort_message, j.revision, j.runs_started, j.memory, j.disk, j.slice_size, j.slices_total, j.max_retries,
    j.queued_at, j.started_at, j.finished_at, j.launch, j.mode, now() AS now, troupe_epoch() AS epoch,
    coalesce(j.inventory_revisions, '{{}}') AS inventory_revisions,
    (SELECT full_until > now() FROM ledger) AS is_full,
    f.version, f.reported, r.name AS runner, r.trouble AS connection_error, r.engine_error,
    CASE WHEN j.slot_wait_since IS NOT NULL AND j.memory > 0 THEN (
        SELECT max(memory) FROM replica WHERE runner_id = r.id AND state = 'live') END AS largest_replica,
    CASE WHEN j.slot_wait_since IS NOT NULL AND j.disk > 0 THEN (
        SELECT max(disk) FROM replica WHERE runner_id = r.id AND state = 'live') END AS most_disk,
    CASE WHEN j.key_id IS NOT NULL AND j.finished_at IS NULL THEN (
        SELECT bool_and(key_id <> j.key_id) FROM replica WHERE runner_id = r.id AND state = 'live') END AS lacks_key,
    CASE WHEN j.finished_at IS NULL THEN ({LACKS_PROTOCOL}) END AS is_runner_outdated,
    CASE WHEN j.blocker = 'WaitingForLock' THEN (
        SELECT json_build_object('lock', o.name, 'held', o.held, 'job', other.name)
        FROM troupe_lock_obstacle(j.id) o JOIN job other ON other.id = o.job_id) END AS obstacle,
    (SELECT coalesce(json_agg(latest), '[]') FROM (
        SELECT slice, attempt, state, reason, replica, ansible, started_at, finished_at FROM run
        WHERE job_id = j.id AND started_at IS NOT NULL ORDER BY started_at DESC LIMIT {MAX_RUNS_SHOWN}) latest) AS runs,
    (SELECT json_agg(position ORDER BY slice) FROM run
     WHERE job_id = j.id AND state = 'running' AND position IS NOT NULL) AS positions,
    CASE WHEN runs.running > 0 THEN (SELECT count(*) FROM run WHERE state = 'running') END AS running_everywhere,
    CASE WHEN j.sources_from IS NOT NULL AND EXISTS (
        SELECT FROM errand JOIN run ON run.id = run_id
        WHERE job_id = j.id AND state = 'running' AND is_slow AND answer IS NULL
    ) THEN j.sources_from END AS awaited_fetcher,
    CASE WHEN j.canary_ends IS NOT NULL THEN troupe_describe_rollout(j) END AS rollout,
    runs.*, hosts.*,
    ARRAY(SELECT host FROM host_result WHERE job_id = j.id AND result IN ('failed', 'unreachable')
          ORDER BY host LIMIT {MAX_FAILED_HOSTS_SHOWN}) AS failed_hosts,
    CASE WHEN j.finished_at IS NULL THEN '{{}}' WHEN runs.outputs_bytes <= {MAX_JOB_OUTPUTS_BYTES} THEN
        ARRAY(SELECT concat('[', slice, ',', (outputs IS NULL)::text, ',', coalesce(outputs, retried_outputs), ']')
              FROM run
              WHERE job_id = j.id AND coalesce(outputs, retried_outputs) IS NOT NULL ORDER BY slice, attempt)
    END AS outputs,
    coalesce(j.left_out[1:{MAX_FAILED_HOSTS_SHOWN}], '{{}}') AS left_out,
    coalesce(cardinality(j.left_out), 0) AS hosts_left_out
FROM job j JOIN feed f ON f.job_id = j.id LEFT JOIN runner r ON r.id = j.runner_id,
LATERAL (
    SELECT max(attempt) FILTER (WHERE started_at IS NOT NULL) AS attempts,
        coalesce(sum(octet_length(coalesce(outputs, retried_outputs))), 0) AS outputs_bytes,
        count(*) FILTER (WHERE state = 'running') AS running,
        count(*) FILTER (WHERE state = 'Succeeded' AND slice > 0) AS slices_succeeded
    FROM run WHERE job_id = j.id) runs,
LATERAL (
    SELECT count(*) AS hosts_seen, count(*) FILTER (WHERE result = 'ok') AS hosts_ok,
        count(*) FILTER (WHERE changed > 0) AS hosts_changed, count(*) FILTER (WHERE result = 'failed') AS hosts_failed,
        count(*) FILTER (WHERE result = 'unreachable') AS hosts_unreachable,
        count(*) FILTER (WHERE result = 'interrupted') AS hosts_interrupted,
        count(*) FILTER (WHERE result = 'incomplete') AS hosts_incomplete,
        count(*) FILTER (WHERE result = 'untouched') AS hosts_untouched, count(*) FILTER (WHERE lost) AS hosts_lost
    FROM host_result WHERE job_id = j.id) hosts
WHERE j.uid = :uid
"""


async def load_view(db: Database, uid: str) -> JobView | None:
    """Return everything that the Job's status shows, or None if the Job has no row."""
    return await db.first(JobView, VIEW, uid=uid)


async def ensure_row(db: Database, job: Job) -> JobRecord:
    """Make sure that the Job has a row, and return it."""
    await db.call(
        "record_job",
        uid=job.uid,
        namespace=job.namespace,
        name=job.name,
        created_at=job.metadata.creation_timestamp,
        locks=sorted(set(job.spec.locks or [])),
        cron_job=job.cron_job or "",
        created_by=job.by,
        launch=job.launch and job.launch.uid[:64],
        about=archive_records.build_job_record(job),
        labels=json.dumps(job.metadata.labels),
        template=job.printable_annotation(TEMPLATE_LABEL),
        mode=archive_records.get_job_mode(job),
    )
    query = f"SELECT {', '.join(JobRecord.model_fields)} FROM job WHERE uid = :uid"
    if (row := await db.first(JobRecord, query, uid=job.uid)) is None:
        raise DatabaseRestoredError
    return row


async def call_by_uid(db: Database, function: str, uid: str, **values: object) -> object:
    """Call an SQL function whose first argument is a job's id, which is looked up in the same statement.

    An id that was read earlier is not safe, because a restore may come in between (see `recovery.py`).
    """
    arguments = ", ".join(f"p_{name} => :{name}" for name in values)
    return await db.value(f"SELECT troupe_{function}(id, {arguments}) FROM job WHERE uid = :uid", uid=uid, **values)


async def set_pending_reason(db: Database, uid: str, reason: Reason, message: str) -> None:
    """Store what a Job that is not yet queued is waiting for."""
    await call_by_uid(db, "set_pending_reason", uid, reason=reason, message=message)


def _encrypt_inputs(inputs: Inputs, cipher: Cipher, uid: str) -> bytes | None:
    return cipher.encrypt(inputs.model_dump_json().encode(), uid) if inputs != Inputs() else None


async def submit(
    db: Database, cipher: Cipher, row: JobRecord, job: Job, runner: int, inputs: Inputs, sources_from: str | None = None
) -> None:
    """Queue the Job on a runner, with its spec and its encrypted inputs. Repeating the call changes nothing."""
    uid, spec = job.uid, job.spec
    encrypted = _encrypt_inputs(inputs, cipher, uid)
    inherited = Inputs(inherited_vars=inputs.inherited_vars, inherited=inputs.inherited).model_dump_json().encode()
    columns = {
        "uid": uid,
        "generation": job.metadata.generation,
        "key_id": cipher.key_id if encrypted else None,
        "sources_from": sources_from,
        "resumes": spec.resumes and {"uid": spec.resumes.uid, "hosts": spec.hosts},
        "changes_from": spec.changes_from and spec.changes_from.uid,
        "inherited": f"\\x{cipher.encrypt(inherited, uid).hex()}" if spec.depends_on or spec.inherits_from else None,
        "fact_cache": spec.fact_cache,
        "priority": spec.priority,
        "memory": parse_quantity(spec.memory) if spec.memory else 0,
        "disk": parse_quantity(spec.disk) if spec.disk else 0,
        "slice_size": spec.slices.size if spec.slices else None,
        "parallel": spec.slices.parallel if spec.slices else 1,
        "rollout": rollouts.rollout_settings(spec),
        "timeout": spec.timeout_seconds and f"{spec.timeout_seconds} seconds",
        "max_retries": spec.retry.max_retries if spec.retry else 0,
        "retry_on": spec.retry.when if spec.retry else [],
        "backoff": f"{spec.retry.backoff_seconds if spec.retry else 0} seconds",
        **windows.timing_columns(job, inputs.step),
    }
    await db.call(
        "submit_job",
        job=row.id,
        runner=runner,
        spec=spec.model_dump_json(),
        encrypted_inputs=encrypted,
        columns=json.dumps(columns),
    )


async def reencrypt_inputs(db: Database, cipher: Cipher, uid: str, inputs: Inputs) -> None:
    """Replace an unfinished job's inputs with ones encrypted under the current key, after a key rotation."""
    query = """
        WITH updated AS (
            UPDATE job SET sealed = :encrypted, key_id = :key_id, reason = NULL, message = NULL
            WHERE uid = :uid AND sealed IS NOT NULL AND ending IS NULL RETURNING id
        ) SELECT troupe_mark_job_changed(id) FROM updated
    """
    await db.rows(query, uid=uid, encrypted=_encrypt_inputs(inputs, cipher, uid), key_id=cipher.key_id)


async def mark_inputs_missing(
    db: Database, cipher: Cipher, uid: str, reason: Reason, message: str, *, permanent: bool
) -> None:
    """Record that a job's inputs are encrypted with an old key, and cannot be read from the cluster again."""
    await call_by_uid(
        db, "mark_inputs_missing", uid, key_id=cipher.key_id, reason=reason, message=message, permanent=permanent
    )


async def load_inherited_outputs(db: Database, cipher: Cipher, namespace: str, uid: str) -> Inputs | None:
    """Return the outputs that a job got from its dependencies, or None if they are gone or the key has changed."""
    encrypted = await db.value("SELECT inherited FROM job WHERE uid = :uid AND namespace = :it", uid=uid, it=namespace)
    try:
        return Inputs.model_validate_json(cipher.decrypt(encrypted, uid)) if encrypted else None
    except InvalidTag:
        return None


async def set_priority_and_suspension(
    db: Database, uid: str, generation: int, priority: int, *, suspended: bool
) -> None:
    await call_by_uid(
        db, "set_priority_and_suspension", uid, generation=generation, priority=priority, suspended=suspended
    )


async def abort(db: Database, uid: str, message: str) -> None:
    await call_by_uid(db, "abort", uid, message=message)


async def refuse(db: Database, uid: str, reason: Reason, message: str, *, from_queue: bool) -> None:
    """Fail a Job that has not started. It must be waiting for a slot if `from_queue`, and otherwise not be queued."""
    await call_by_uid(db, "refuse_job", uid, reason=reason, message=message, from_queue=from_queue)


async def mark_deleted(db: Database, uid: str) -> None:
    """Record that the Job's resource has been deleted, which aborts it if it is unfinished."""
    await db.rows("SELECT troupe_mark_job_deleted(id) FROM job WHERE uid = :uid AND deleted_at IS NULL", uid=uid)


async def mark_reported(db: Database, row: JobView) -> bool:
    """Record that status shows this view. Return True once per finished job, so that metrics count it once."""
    # `recovery.py` says why a version counts only within its epoch.
    query = "SELECT troupe_mark_reported(id, :version, :final) FROM job WHERE uid = :uid AND troupe_epoch() = :epoch"
    is_final = row.finished_at is not None
    return bool(await db.value(query, uid=row.uid, version=row.version, final=is_final, epoch=row.epoch))


async def list_uncounted_deleted(db: Database) -> list[str]:
    """Return the uids of finished jobs that were deleted before their result reached status and the metrics."""
    return await db.column(
        "SELECT uid::text FROM feed JOIN job ON job.id = job_id"
        " WHERE reported < version AND deleted_at IS NOT NULL AND finished_at IS NOT NULL LIMIT 500"
    )


async def list_undeleted(db: Database, namespace: str | None) -> dict[str, bool]:
    """Map the uid of each job that is not marked as deleted to whether it is unfinished."""
    return await db.mapping(f"SELECT uid::text, finished_at IS NULL FROM job WHERE {UNDELETED}", namespace=namespace)


async def list_waiting_for_slot(db: Database, runner: int, since: datetime) -> list[SlotWaiter]:
    """Return the runner's jobs that have lacked nothing but a free slot since `since` or earlier."""
    query = f"""
        SELECT uid::text, memory, disk, ({LACKS_PROTOCOL}) AS is_runner_outdated FROM job j
        WHERE runner_id = :runner AND slot_wait_since <= :since
    """
    return await db.all(SlotWaiter, query, runner=runner, since=since)


async def find_on_runner(db: Database, uid: str, runner_url: str, fingerprint: str) -> JobBrief | None:
    """Return a job only if it belongs to the runner with this URL and token fingerprint."""
    query = f"""
        SELECT job.id, job.uid::text, job.namespace, job.name, {PHASE} AS phase, job.reason, message,
            (SELECT replica FROM run WHERE job_id = job.id ORDER BY started_at DESC NULLS LAST LIMIT 1) AS replica
        FROM job JOIN runner ON runner.id = runner_id WHERE job.uid = :uid AND url = :url AND fingerprint = :fingerprint
    """
    return await db.first(JobBrief, query, uid=uid, url=runner_url, fingerprint=fingerprint)


async def any_running(db: Database, namespace: str) -> bool:
    return bool(await db.rows("SELECT 1 FROM job WHERE namespace = :it AND phase = 'Running' LIMIT 1", it=namespace))


async def list_without_record(db: Database, namespace: str | None) -> set[str]:
    """Return the uids of existing Jobs that an earlier release stored without the record that the archive needs."""
    return set(await db.column(f"SELECT uid::text FROM job WHERE {UNDELETED} AND about IS NULL", namespace=namespace))


async def count_by_phase(db: Database) -> list[PhaseCount]:
    return await db.all(
        PhaseCount,
        f"SELECT job.namespace, coalesce(runner.name, '') AS runner, {PHASE} AS phase, count(*) AS jobs,"
        " count(*) FILTER (WHERE blocker = 'RolloutPaused') AS paused_rollouts,"
        " extract(epoch FROM now() - min(slot_wait_since))::float AS longest_wait"
        " FROM job LEFT JOIN runner ON runner.id = runner_id WHERE deleted_at IS NULL GROUP BY 1, 2, 3",
    )
