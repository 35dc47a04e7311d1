"""The changes to the `runner` table and the queries on it. Most changes call a function in `sql/runners.sql`.

A runner is a queue of Jobs. The replicas that serve it, which are the processes that run Ansible, are its pool.
"""

import json
from datetime import datetime, timedelta
from uuid import UUID

from troupe_core.api.job_spec import RunnerRef
from troupe_core.api.runner import FINGERPRINT_ANNOTATION, PROOF_ANNOTATION, Runner
from troupe_core.database.connection import Database, NotMigratedError
from troupe_core.database.rows import Pool, ReplicaCapacity, Route, RunnerRow
from troupe_core.security.encryption import Cipher, fingerprint, join_proof

# This is the context under which tokens are encrypted. Changing it would make the stored ones unreadable.
TOKEN_CONTEXT = "runner token"
# A migration stored this as the join proof of the runners that had joined before proofs existed. Users cannot set it.
WAIVED = "waived"

# Selects a `Pool`. A replica is `taking` new runs if it is not draining, has the current token and is not on standby.
# A replica whose engine cannot run Ansible is stored as draining, but is not shown so.
VIEW = """
SELECT r.*, now() AS now, pool.*,
    (SELECT count(*) FROM (SELECT FROM run WHERE runner_id = r.id AND state = 'ready' LIMIT :most) ready) AS queued,
    EXISTS (SELECT FROM errand WHERE fetcher = r.id AND answer IS NULL) AS has_fetch_requests,
    (SELECT coalesce(json_agg(json_build_object(
        'id', id, 'heartbeatTime', date_trunc('second', heartbeat_at), 'lost', heartbeat_at + lease <= now()
    ) ORDER BY heartbeat_at DESC, id), '[]') FROM (
        SELECT * FROM replica WHERE runner_id = r.id AND state <> 'superseded' AND NOT troupe_is_alive(replica)
            AND heartbeat_at + lease > now() - interval '1 hour' ORDER BY heartbeat_at DESC, id LIMIT 20
    ) recent) AS stopped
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
            'python', nullif(python, ''), 'engineError', engine_error,
            'draining', NOT is_current AND engine_error IS NULL, 'standby', nullif(is_current AND NOT is_active, false),
            'disconnected', nullif(NOT connected, false), 'silent', nullif(silent, false),
            'heartbeatTime', date_trunc(CASE WHEN connected AND NOT silent THEN 'minute' ELSE 'second' END,
                                        heartbeat_at),
            'silentAfterSeconds', ceil(extract(epoch FROM silent_after)),
            'startTime', date_trunc('second', started_at)
        ) ORDER BY id), '[]') AS members
    FROM (
        SELECT *, (troupe_replica_load(replica)).running,
            is_current AND is_active AND (connected OR NOT r.pooled) AS taking,
            heartbeat_at + silent_after < now() AS silent
        FROM replica, LATERAL (
            -- A lease lasts at least three heartbeats, so a healthy replica's heartbeat is never this late.
            SELECT lease / 3 + interval '2 seconds' AS silent_after,
                coalesce(state = 'live' AND fingerprint = r.fingerprint, false) AS is_current,
                coalesce(r.mode = 'Database' OR r.pooled OR incarnation = r.taker, false) AS is_active
        ) health WHERE runner_id = r.id AND troupe_is_alive(replica)
    ) member
) pool
"""
NO_LIMIT = 2**31 - 1


async def find_by_name(db: Database, namespace: str, name: str) -> Pool | None:
    where = "WHERE r.namespace = :namespace AND r.name = :name"
    return await db.first(Pool, VIEW + where, namespace=namespace, name=name, most=NO_LIMIT)


async def load_pool(db: Database, runner: int) -> Pool | None:
    """Return the runner with `queued` counted only up to 1, which is cheap even if the queue is long."""
    return await db.first(Pool, VIEW + "WHERE r.id = :runner AND NOT gone", runner=runner, most=1)


async def list_pools(db: Database) -> list[Pool]:
    """Return all runners that have not been removed."""
    return await db.all(Pool, VIEW + "WHERE NOT gone", most=NO_LIMIT)


async def find_route(db: Database, job_namespace: str, wanted: RunnerRef | None) -> Route | None:
    """Return the runner that a Job names. If it names none, return the default runner of the Job's namespace, or
    failing that, of the operator's namespace.
    """
    if wanted:
        where = "namespace = coalesce(:namespace, :job_namespace) AND name = :name"
    else:
        where = "is_default AND namespace IN (:job_namespace, (SELECT home FROM ledger))"
    query = f"""
        SELECT id, namespace, name, fingerprint, sources_from, troupe_admits(runner, :job_namespace) AS admits
        FROM runner WHERE NOT gone AND {where} ORDER BY namespace = :job_namespace DESC, created_at, id LIMIT 1
    """
    return await db.first(Route, query, job_namespace=job_namespace, **(dict(wanted) if wanted else {}))


async def declare(
    db: Database, cipher: Cipher, runner: Runner, *, token: str | None = None, registered: bool = False
) -> str | None:
    """Copy a Runner resource into its row. If another Runner has the same URL and token, return its name instead."""
    spec, annotations = runner.spec, runner.metadata.annotations if runner.has_joined else {}
    columns = {
        "namespace": runner.namespace,
        "name": runner.name,
        "uid": runner.uid,
        "generation": runner.metadata.generation,
        "created_at": runner.metadata.creation_timestamp.isoformat(),
        "mode": spec.mode,
        "url": spec.url and spec.url.rstrip("/"),
        "fingerprint": fingerprint(token) if token else annotations.get(FINGERPRINT_ANNOTATION),
        "join_proof": None if (proof := annotations.get(PROOF_ANNOTATION)) == WAIVED else proof,
        "registered": registered,
        "is_default": spec.default,
        "waits": spec.unavailable_policy == "Wait",
        "suspended": spec.suspend,
        "approved": spec.approved,
        "allowed_namespaces": spec.allowed_namespaces or [],
        "pooled": bool(spec.pooled),
        "sources_from": runner.sources_from,
    }
    encrypted = cipher.encrypt(token.encode(), TOKEN_CONTEXT) if token else None
    duplicate: str | None = await db.call("declare_runner", runner=json.dumps(columns), encrypted_token=encrypted)
    return duplicate


async def register(db: Database, cipher: Cipher, url: str, names: list[str], token: str) -> None:
    """Make sure that a runner exists for an RTE in database mode. A new one gets the first of `names` that is free."""
    encrypted = cipher.encrypt(token.encode(), TOKEN_CONTEXT)
    if await db.value("SELECT home FROM ledger") is None:
        raise NotMigratedError("no operator has yet said which namespace runners register in")
    await db.call("register", url=url, names=names, fingerprint=fingerprint(token), sealed_token=encrypted)


def decrypt_token(runner: RunnerRow, cipher: Cipher) -> str:
    return cipher.decrypt(runner.encrypted_token, TOKEN_CONTEXT).decode() if runner.encrypted_token else ""


async def remove(db: Database, runner: int) -> None:
    await db.call("remove_runner", runner=runner)


async def list_expired_registrations(db: Database, seconds: float) -> list[int]:
    """Return the self-registered runners without any sign of an RTE for that long, not counting database outages."""
    return await db.column(
        "SELECT id FROM runner WHERE registered AND NOT gone AND greatest(seen_at, (SELECT steady_since FROM ledger),"
        " (SELECT max(heartbeat_at) FROM replica WHERE runner_id = runner.id))"
        " < now() - make_interval(secs => :seconds)",
        seconds=seconds,
    )


async def list_with_overdue_jobs(db: Database, limit: timedelta) -> list[int]:
    """Return the runners with a Job that has waited longer than `limit` for a slot.

    The list stays empty until `limit` has passed since claims last resumed (see `recovery.py`), because an outage of
    the database must not fail the queued Jobs.
    """
    return await db.column(
        "SELECT id FROM runner WHERE (SELECT verified_at FROM ledger) <= now() - :limit AND EXISTS"
        " (SELECT FROM job WHERE runner_id = runner.id AND slot_wait_since <= now() - :limit)",
        limit=limit,
    )


async def set_connection_error(db: Database, runner: int, error: str | None) -> None:
    await db.call("set_connection_error", runner=runner, error=error)


async def set_engine_error(db: Database, runner: int, error: str | None) -> None:
    await db.call("set_engine_error", runner=runner, error=error)


async def add_waiting_lines(db: Database, runner: int, since: datetime) -> None:
    """Add a line about the wait to the output of each Job that has waited for a slot since `since` or earlier."""
    await db.call("add_waiting_lines", runner=runner, since=since)


async def load_replica_capacity(db: Database, runner: int) -> ReplicaCapacity | None:
    """Return the size of the latest replica, even a stopped one, and what the runs that would fit on it request."""
    query = """
        SELECT max_jobs, latest.memory, latest.disk, wanted.*
        FROM (SELECT * FROM replica WHERE runner_id = :runner ORDER BY heartbeat_at DESC LIMIT 1) latest, LATERAL (
            SELECT coalesce(sum(memory), 0)::bigint AS memory_wanted, coalesce(sum(disk), 0)::bigint AS disk_wanted
            FROM run WHERE runner_id = :runner AND state IN ('ready', 'running')
                AND run.memory <= latest.memory AND run.disk <= latest.disk
        ) wanted
    """
    return await db.first(ReplicaCapacity, query, runner=runner)


async def use_join_token(db: Database, secret_uid: str, limit: int) -> bool:
    """Count one use of a join token. Return False if it has already been used `limit` times."""
    spend = "INSERT INTO join_use VALUES (:uid, 1) ON CONFLICT (secret_uid) DO UPDATE SET uses = join_use.uses + 1"
    return bool(await db.rows(f"{spend} WHERE join_use.uses < :limit RETURNING uses", uid=secret_uid, limit=limit))


async def find_outbound(db: Database, namespace: str | None, name: str, token: str) -> RunnerRow | None:
    """Return the runner that an RTE in outbound mode may connect as, given its name and token.

    Any tenant could copy a token's fingerprint into a Runner and so capture the RTE. A matching fingerprint is
    therefore enough only in the namespace that the RTE names, or in the operator's if it names none. Elsewhere the
    Runner must hold the token itself, or the proof that the RTE joined there.
    """
    query = """
        SELECT *, now() AS now FROM runner WHERE namespace = coalesce(:namespace, namespace) AND name = :name
            AND fingerprint = :fingerprint AND mode = 'Outbound' AND NOT gone ORDER BY created_at, id
    """
    rows = await db.all(RunnerRow, query, namespace=namespace, name=name, fingerprint=fingerprint(token))
    trusted_namespace = namespace or (rows and await db.value("SELECT home FROM ledger"))
    for row in rows:
        has_joined_there = row.join_proof in (WAIVED, join_proof(token, row.namespace))
        if row.namespace == trusted_namespace or row.encrypted_token or has_joined_there:
            return row
    return None


async def set_socket_error(db: Database, runner: int, incarnation: UUID, error: str | None) -> None:
    """Record why a replica's socket has closed, or, with None, that a heartbeat has arrived on it."""
    await db.call("note_socket", runner=runner, incarnation=incarnation, trouble=error)
