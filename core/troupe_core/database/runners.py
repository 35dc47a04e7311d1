"""Transitions and queries on runners."""

import json
from datetime import datetime, timedelta
from uuid import UUID

from troupe_core.api.job_spec import RunnerRef
from troupe_core.api.runner import FINGERPRINT_ANNOTATION, PROOF_ANNOTATION, Runner
from troupe_core.database.connection import Database, NotMigratedError
from troupe_core.database.rows import Pool, ReplicaShape, Route, RunnerRow
from troupe_core.security.encryption import Cipher, fingerprint, join_proof

TOKEN_OWNER = "runner token"
# The proof of a runner that had joined before the ledger kept proofs. Only the migration can write it.
WAIVED = "waived"


VIEW = """
SELECT r.*, now() AS now, pool.*,
    (SELECT count(*) FROM (SELECT FROM run WHERE runner_id = r.id AND state = 'ready' LIMIT :most) ready) AS queued,
    EXISTS (SELECT FROM errand WHERE fetcher = r.id AND answer IS NULL) AS has_errands,
    (SELECT coalesce(json_agg(json_build_object(
        'id', id, 'heartbeatTime', date_trunc('second', heartbeat_at), 'lost', heartbeat_at + lease <= now()
    ) ORDER BY heartbeat_at DESC, id), '[]') FROM (
        SELECT * FROM replica WHERE runner_id = r.id AND state <> 'superseded' AND NOT troupe_is_alive(replica)
            AND heartbeat_at + lease > now() - interval '1 hour' ORDER BY heartbeat_at DESC, id LIMIT 20
    ) lately) AS stopped
FROM runner r, LATERAL (
    SELECT coalesce(sum(running), 0)::integer AS running,
        count(*) FILTER (WHERE taking) AS ready_replicas,
        coalesce(sum(max_jobs) FILTER (WHERE taking), 0) AS slots,
        coalesce(sum(greatest(max_jobs - running, 0)) FILTER (WHERE taking), 0)::integer AS free_slots,
        coalesce(bool_or(max_jobs = 0) FILTER (WHERE taking), false) AS unlimited,
        max(memory) FILTER (WHERE taking) AS largest_replica,
        max(disk) FILTER (WHERE taking) AS most_disk,
        coalesce(json_agg(json_build_object(
            'id', id, 'version', version, 'ansible', ansible, 'sandbox', sandbox, 'slots', max_jobs, 'running', running,
            'draining', NOT staying, 'standby', nullif(staying AND NOT chosen, false),
            'disconnected', nullif(NOT connected, false), 'silent', nullif(silent, false),
            'heartbeatTime', date_trunc(CASE WHEN connected AND NOT silent THEN 'minute' ELSE 'second' END,
                                        heartbeat_at),
            'silentAfterSeconds', ceil(extract(epoch FROM patience)), 'startTime', date_trunc('second', started_at)
        ) ORDER BY id), '[]') AS members
    FROM (
        SELECT *, (troupe_replica_load(replica)).running, staying AND chosen AND (connected OR NOT r.pooled) AS taking,
            heartbeat_at + patience < now() AS silent
        FROM replica, LATERAL (
            -- A lease lasts three heartbeats or more, so a replica that works is never this late.
            SELECT lease / 3 + interval '2 seconds' AS patience,
                coalesce(state = 'live' AND fingerprint = r.fingerprint, false) AS staying,
                coalesce(r.mode = 'Database' OR r.pooled OR incarnation = r.taker, false) AS chosen
        ) standing WHERE runner_id = r.id AND troupe_is_alive(replica)
    ) member
) pool
"""
ALL = 2**31 - 1


async def by_name(db: Database, namespace: str, name: str) -> Pool | None:
    where = "WHERE r.namespace = :namespace AND r.name = :name"
    return await db.first(Pool, VIEW + where, namespace=namespace, name=name, most=ALL)


async def demand(db: Database, runner: int) -> Pool | None:
    """The runner, with `queued` counted only as far as 1."""
    return await db.first(Pool, VIEW + "WHERE r.id = :runner AND NOT gone", runner=runner, most=1)


async def present(db: Database) -> list[Pool]:
    return await db.all(Pool, VIEW + "WHERE NOT gone", most=ALL)


async def route(db: Database, job_namespace: str, wanted: RunnerRef | None) -> Route | None:
    """The runner of that name, or without one the default runner of the Job's namespace, else of the operator's."""
    if wanted:
        where = "namespace = coalesce(:namespace, :job_namespace) AND name = :name"
    else:
        where = "is_default AND namespace IN (:job_namespace, (SELECT home FROM ledger))"
    return await db.first(
        Route,
        "SELECT id, namespace, name, fingerprint, sources_from, troupe_admits(runner, :job_namespace) AS admits"
        f" FROM runner WHERE NOT gone AND {where}"
        " ORDER BY namespace = :job_namespace DESC, created_at, id LIMIT 1",
        job_namespace=job_namespace,
        namespace=wanted and wanted.namespace,
        name=wanted and wanted.name,
    )


async def declare(
    db: Database, cipher: Cipher, runner: Runner, *, token: str | None = None, registered: bool = False
) -> str | None:
    """Record a Runner, unless another has its URL and token; then return that one's name."""
    spec, notes = runner.spec, runner.metadata.annotations if runner.has_joined else {}
    columns = {
        "namespace": runner.namespace,
        "name": runner.name,
        "uid": runner.uid,
        "generation": runner.metadata.generation,
        "created_at": runner.metadata.creation_timestamp.isoformat(),
        "mode": spec.mode,
        "url": spec.url and spec.url.rstrip("/"),
        "fingerprint": fingerprint(token) if token else notes.get(FINGERPRINT_ANNOTATION),
        "join_proof": None if (proof := notes.get(PROOF_ANNOTATION)) == WAIVED else proof,
        "registered": registered,
        "is_default": spec.default,
        "waits": spec.unavailable_policy == "Wait",
        "suspended": spec.suspend,
        "approved": spec.approved,
        "allowed_namespaces": spec.allowed_namespaces or [],
        "pooled": bool(spec.pooled),
        "sources_from": runner.sources_from,
    }
    sealed = cipher.encrypt(token.encode(), TOKEN_OWNER) if token else None
    twin: str | None = await db.call("declare_runner", runner=json.dumps(columns), encrypted_token=sealed)
    return twin


async def register(db: Database, cipher: Cipher, url: str, names: list[str], token: str) -> None:
    sealed = cipher.encrypt(token.encode(), TOKEN_OWNER)
    if await db.value("SELECT home FROM ledger") is None:
        raise NotMigratedError("no operator has yet said which namespace runners register in")
    await db.call("register", url=url, names=names, fingerprint=fingerprint(token), sealed_token=sealed)


def token_of(runner: RunnerRow, cipher: Cipher) -> str:
    return cipher.decrypt(runner.sealed_token, TOKEN_OWNER).decode() if runner.sealed_token else ""


async def remove(db: Database, runner: int) -> None:
    await db.call("remove_runner", runner=runner)


async def expired_registrations(db: Database, seconds: float) -> list[int]:
    """Self-registered runners that no RTE has checked for that long while an operator was watching."""
    rows = await db.rows(
        "SELECT id FROM runner WHERE registered AND NOT gone AND greatest(seen_at, (SELECT steady_since FROM ledger),"
        " (SELECT max(heartbeat_at) FROM replica WHERE runner_id = runner.id))"
        " < now() - make_interval(secs => :seconds)",
        seconds=seconds,
    )
    return [row.id for row in rows]


async def with_overdue_jobs(db: Database, limit: timedelta) -> list[int]:
    rows = await db.rows(
        "SELECT id FROM runner WHERE (SELECT verified_at FROM ledger) <= now() - :limit AND EXISTS"
        " (SELECT FROM job WHERE runner_id = runner.id AND slot_wait_since <= now() - :limit)",
        limit=limit,
    )
    return [row.id for row in rows]


async def set_connection_error(db: Database, runner: int, error: str | None) -> None:
    await db.call("set_connection_error", runner=runner, error=error)


async def tell_to_wait(db: Database, runner: int, since: datetime) -> None:
    await db.call("add_waiting_lines", runner=runner, since=since)


async def replica_shape(db: Database, runner: int) -> ReplicaShape | None:
    """The size of the replica heard from last, even one that has gone, and what the runs that fit it ask for."""
    return await db.first(
        ReplicaShape,
        "SELECT max_jobs, latest.memory, latest.disk, wanted.* FROM ("
        "  SELECT * FROM replica WHERE runner_id = :runner ORDER BY heartbeat_at DESC LIMIT 1) latest, LATERAL ("
        "  SELECT coalesce(sum(run.memory), 0)::bigint AS memory_wanted,"
        "  coalesce(sum(run.disk), 0)::bigint AS disk_wanted"
        "  FROM run WHERE runner_id = :runner AND state IN ('ready', 'running')"
        "  AND run.memory <= latest.memory AND run.disk <= latest.disk) wanted",
        runner=runner,
    )


async def use_join_token(db: Database, secret_uid: str, limit: int) -> bool:
    spend = "INSERT INTO join_use VALUES (:uid, 1) ON CONFLICT (secret_uid) DO UPDATE SET uses = join_use.uses + 1"
    return bool(await db.rows(f"{spend} WHERE join_use.uses < :limit RETURNING uses", uid=secret_uid, limit=limit))


async def outbound(db: Database, namespace: str | None, name: str, token: str) -> RunnerRow | None:
    """A fingerprint alone counts only in the namespace that the RTE names, or else in the operator's."""
    rows = await db.all(
        RunnerRow,
        "SELECT *, now() AS now FROM runner WHERE namespace = coalesce(:namespace, namespace) AND name = :name"
        " AND fingerprint = :fingerprint AND mode = 'Outbound' AND NOT gone ORDER BY created_at, id",
        namespace=namespace,
        name=name,
        fingerprint=fingerprint(token),
    )
    meant = namespace or (rows and await db.value("SELECT home FROM ledger"))
    for row in rows:
        if row.namespace == meant or row.sealed_token or row.join_proof in (WAIVED, join_proof(token, row.namespace)):
            return row
    return None


async def set_socket_error(db: Database, runner: int, incarnation: UUID, error: str | None) -> None:
    await db.call("note_socket", runner=runner, incarnation=incarnation, trouble=error)
