"""The operator's changes to the `launch` table and its queries on it. The changes are in `sql/launches.sql`.

A Launch is one execution of a Template, with a Job for each step. Its row holds the plan, each step's Job spec, and the
progress that its status shows.
"""

import hashlib
import json
from collections.abc import Sequence
from datetime import timedelta

from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.launch_steps import StepStatus, Turn
from troupe_core.api.states import FINAL_PHASES
from troupe_core.database import archive_records, launch_turns
from troupe_core.database.connection import Database, DatabaseRestoredError
from troupe_core.database.jobs import UNDELETED
from troupe_core.database.rows import LaunchRow
from troupe_core.launching.plan import Plan
from troupe_core.runtime.errors import UnavailableError
from troupe_core.security.encryption import Cipher

VIEW = """
SELECT now() AS now, troupe_is_verified() AS is_verified,
    namespace, name, salt, version, plan, progress, finished_at, (
        SELECT coalesce(json_object_agg(job.name, job.uid), '{}')
        FROM job WHERE job.launch = l.uid AND job.namespace = l.namespace
    ) AS jobs
FROM launch l WHERE uid = :uid
"""


async def load_view(db: Database, uid: str) -> LaunchRow | None:
    return await db.first(LaunchRow, VIEW, uid=uid)


async def ensure_row(db: Database, cipher: Cipher, launch: Launch) -> LaunchRow:
    """Make sure that the Launch has a row, and return it."""
    if launch.status.phase and (row := await load_view(db, launch.uid)):
        return row
    # The names of the steps' Jobs depend on the salt. It is derived rather than random, so that a row which is lost and
    # recorded again still finds the Jobs that exist.
    await db.call(
        "record_launch",
        uid=launch.uid,
        namespace=launch.namespace,
        name=launch.name,
        cron_job=launch.cron_job,
        created_at=launch.metadata.creation_timestamp,
        template=launch.body["spec"]["templateRef"]["name"],
        created_by=launch.spec.by,
        salt=cipher.derive(f"launch {launch.uid}").hex(),
        turns=launch_turns.as_json([] if launch.is_copy else launch_turns.list_entries(launch, launch.status, None)),
    )
    if (row := await load_view(db, launch.uid)) is None:
        raise DatabaseRestoredError
    return row


def _digest_scope(specs: list[str]) -> str | None:
    """Return a digest of the steps' Inventories, hosts, tags and check mode, or None if no step sets any.

    A success counts as the recovery from an earlier failure only if both launches have the same digest.
    """
    parts = []
    for spec in (json.loads(text) or {} for text in specs):
        inventories = [one["name"] for one in spec.get("inventory", {}).get("resolved", [])]
        parts.append([spec.get(name) or None for name in ("hosts", "tags", "check")])
        # These are left out if they are not set, so that the digests which are already stored stay comparable.
        more = {"hostPattern": spec.get("hostPattern"), "skipTags": spec.get("skipTags"), "inventories": inventories}
        parts[-1] += [[name, value] for name, value in more.items() if value]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12] if any(map(any, parts)) else None


def _list_changes(launch: Launch, last: LaunchStatus, progress: LaunchStatus) -> dict[str, object]:
    """Return what has happened between two states of a Launch, from which the database queues notifications."""

    def own_steps(status: LaunchStatus) -> list[StepStatus]:
        return [step for step in status.steps or [] if not step.resumed_from]

    def has_run(steps: list[StepStatus]) -> bool:
        """A step's Job may exist long before it runs, as when a maintenance window holds it."""
        return any(step.template and (step.phase == "Running" or step.hosts) for step in steps)

    before, now = own_steps(last), own_steps(progress)
    already_waiting = {step.name for step in before if step.awaits_approval}
    ended_at = launch.status.completion_time
    return {
        "started": not ended_at and has_run(now) and not has_run(before),
        "gates": [step.name for step in now if step.awaits_approval and step.name not in already_waiting],
        "changed": any(step.hosts and step.hosts.changed for step in now),
        "ended_at": ended_at and ended_at.isoformat(),
    }


async def update(
    db: Database,
    launch: Launch,
    last: LaunchRow,
    progress: LaunchStatus,
    labels: dict[str, str],
    plan: Plan | None,
    specs: list[str] | None,
    granted: Sequence[Turn] = (),
) -> bool:
    """Store the Launch's new progress. The call that admits the Launch also brings `plan` and `specs`.

    Return False, having stored nothing, if the row has changed since `last` was read, or if another Launch has taken
    one of the turns that were `granted` since. Notifiers select the Launch by `labels`.
    """
    changes = _list_changes(launch, last.progress or LaunchStatus(), progress)
    changes |= {"labels": labels, "scope": _digest_scope(specs or [])}
    limits = {turn.template: turn.max_concurrent for turn in granted if turn.max_concurrent}
    is_stored = await db.call(
        "update_launch",
        uid=launch.uid,
        version=last.version,
        phase=progress.phase,
        about=archive_records.build_launch_record(launch, progress.parameters),
        labels=json.dumps(launch.metadata.labels),
        progress=progress.model_dump_json(exclude_none=True),
        final=progress.phase in FINAL_PHASES,
        plan=plan and plan.model_dump_json(),
        specs=specs,
        news=json.dumps(changes),
        turns=launch_turns.as_json(launch_turns.list_entries(launch, progress, plan or last.plan)),
        limits=json.dumps(limits) if limits else None,
    )
    return bool(is_stored)


async def load_job_spec(db: Database, uid: str, index: int) -> str:
    """Return the JSON spec for the Job of the step at this index, counted from 0."""
    if not (text := await db.value("SELECT specs[(:index + 1)] FROM launch WHERE uid = :uid", uid=uid, index=index)):
        raise UnavailableError("the Launch has ended meanwhile")
    return str(text)


async def resume(db: Database, earlier: Launch, launch: Launch) -> str | None:
    """Record that `launch` resumes `earlier`. If another Launch has done so first, return that one's name."""
    if await db.call("resume_launch", earlier=earlier.uid, uid=launch.uid):
        return None
    query = "SELECT name FROM launch WHERE uid = (SELECT resumed_by FROM launch WHERE uid = :uid)"
    return await db.value(query, uid=earlier.uid) or "one that has been deleted"


async def mark_deleted(db: Database, uid: str) -> None:
    """Record that the Launch's resource has been deleted, and abort its Jobs."""
    await db.call("mark_launch_deleted", uid=uid)


async def list_undeleted(db: Database, namespace: str | None) -> dict[str, bool]:
    """Map the uid of each launch that is not marked as deleted to whether it is unfinished."""
    return await db.mapping(f"SELECT uid, finished_at IS NULL FROM launch WHERE {UNDELETED}", namespace=namespace)


async def load_unfinished_hosts(db: Database, job_uid: str) -> dict[str, str | None]:
    """Map each host of the job that is not `ok` to its result, or to None if the database has lost the result."""
    query = (
        "SELECT host, CASE WHEN NOT lost THEN result END FROM host_result JOIN job ON id = job_id"
        " WHERE uid = :uid AND result <> 'ok' ORDER BY host"
    )
    return await db.mapping(query, uid=job_uid)


async def load_recorded_inputs(db: Database, job_uid: str) -> str | None:
    """Return the encrypted `InputRecord` that a job has made of a step's inputs before the step's approval."""
    encrypted: str | None = await db.value("SELECT recorded_inputs FROM job WHERE uid = :uid", uid=job_uid)
    return encrypted


async def prune(db: Database, keep_seconds: float) -> None:
    await db.call("prune_launches", keep=timedelta(seconds=keep_seconds))
