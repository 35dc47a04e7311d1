"""Transitions and queries on runners."""

import json
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from troupe_core.api.runner import RunnerSpec
from troupe_core.ledger.database import Database, NotMigratedError, Record
from troupe_core.security.sealing import Seal, fingerprint, join_proof

TOKEN_OWNER = "runner token"
# The proof of a runner that had joined before the ledger kept proofs. Only the migration can write it.
WAIVED = "waived"


class Joined(NamedTuple):
    fingerprint: str
    proof: str | None


VIEW = """
SELECT r.*, now() AS now, pool.*,
    (SELECT count(*) FROM (SELECT FROM run WHERE runner_id = r.id AND state = 'ready' LIMIT :most) ready) AS queued
FROM runner r, LATERAL (
    SELECT coalesce(sum(running), 0)::integer AS running,
        count(*) FILTER (WHERE taking) AS ready_replicas,
        coalesce(sum(max_jobs) FILTER (WHERE taking), 0) AS slots,
        coalesce(sum(greatest(max_jobs - running, 0)) FILTER (WHERE taking), 0)::integer AS free_slots,
        coalesce(bool_or(max_jobs = 0) FILTER (WHERE taking), false) AS unlimited,
        max(memory) FILTER (WHERE taking) AS largest_replica,
        coalesce(json_agg(json_build_object(
            'id', id, 'version', version, 'ansible', ansible, 'sandbox', sandbox, 'slots', max_jobs, 'running', running,
            'draining', NOT taking, 'heartbeatTime', date_trunc('minute', heartbeat_at)
        ) ORDER BY id), '[]') AS members
    FROM (
        SELECT *, (troupe_load(replica)).running,
            coalesce(state = 'live' AND fingerprint = r.fingerprint AND (r.mode = 'Database' OR incarnation = r.taker),
                     false) AS taking
        FROM replica WHERE runner_id = r.id AND troupe_is_alive(replica)
    ) member
) pool
"""
ALL = 2**31 - 1


async def by_name(db: Database, namespace: str, name: str) -> Record | None:
    where = "WHERE r.namespace = :namespace AND r.name = :name"
    return await db.row(VIEW + where, namespace=namespace, name=name, most=ALL)


async def demand(db: Database, runner: int) -> Record | None:
    """The runner, with `queued` counted only as far as 1."""
    return await db.row(VIEW + "WHERE r.id = :runner AND NOT gone", runner=runner, most=1)


async def present(db: Database) -> list[Record]:
    return list(await db.rows(VIEW + "WHERE NOT gone", most=ALL))


async def route(db: Database, job_namespace: str, namespace: str | None, name: str | None) -> Record | None:
    """The runner of that name, or without one the default runner of the Job's namespace, else of the operator's."""
    if name:
        where = "namespace = coalesce(:namespace, :job_namespace) AND name = :name"
    else:
        where = "is_default AND namespace IN (:job_namespace, (SELECT home FROM ledger))"
    return await db.row(
        "SELECT id, namespace, name, fingerprint, troupe_admits(runner, :job_namespace) AS admits FROM runner"
        f" WHERE NOT gone AND {where} ORDER BY namespace = :job_namespace DESC, created_at, id LIMIT 1",
        job_namespace=job_namespace,
        namespace=namespace,
        name=name,
    )


async def declare(
    db: Database,
    seal: Seal,
    metadata: dict[str, Any],
    spec: RunnerSpec,
    *,
    token: str | None = None,
    joined: Joined | None = None,
    registered: bool = False,
) -> str | None:
    """Record a Runner resource, unless another has its URL and token; then return that one's name."""
    runner = {key: metadata[key] for key in ("namespace", "name", "uid", "generation")} | {
        "created_at": metadata["creationTimestamp"],
        "mode": spec.mode,
        "url": spec.url and spec.url.rstrip("/"),
        "fingerprint": fingerprint(token) if token else joined and joined.fingerprint,
        "join_proof": joined.proof if joined and joined.proof != WAIVED else None,
        "registered": registered,
        "is_default": spec.default,
        "waits": spec.unavailable_policy == "Wait",
        "suspended": spec.suspend,
        "approved": spec.approved,
        "allowed_namespaces": spec.allowed_namespaces or [],
    }
    sealed = seal.close(token.encode(), TOKEN_OWNER) if token else None
    twin: str | None = await db.call("declare_runner", runner=json.dumps(runner), sealed_token=sealed)
    return twin


async def register(db: Database, seal: Seal, url: str, names: list[str], token: str) -> None:
    sealed = seal.close(token.encode(), TOKEN_OWNER)
    if await db.value("SELECT home FROM ledger") is None:
        raise NotMigratedError("no operator has yet said which namespace runners register in")
    await db.call("register", url=url, names=names, fingerprint=fingerprint(token), sealed_token=sealed)


def token_of(runner: Record, seal: Seal) -> str:
    return seal.open(runner.sealed_token, TOKEN_OWNER).decode()


async def remove(db: Database, runner: int) -> None:
    await db.call("remove_runner", runner=runner)


async def forsaken(db: Database, seconds: float) -> list[int]:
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


async def note_trouble(db: Database, runner: int, trouble: str | None) -> None:
    await db.call("note_trouble", runner=runner, trouble=trouble)


async def tell_to_wait(db: Database, runner: int, since: datetime) -> None:
    await db.call("tell_to_wait", runner=runner, since=since)


async def replica_shape(db: Database, runner: int) -> Record | None:
    """Slots and memory of the replica heard from last, even one that has gone, and the memory that runs ask for."""
    return await db.row(
        "SELECT max_jobs, memory, (SELECT coalesce(sum(memory), 0)::bigint FROM run WHERE runner_id = :runner"
        "  AND state IN ('ready', 'running') AND run.memory <= replica.memory) AS memory_wanted"
        " FROM replica WHERE runner_id = :runner ORDER BY heartbeat_at DESC LIMIT 1",
        runner=runner,
    )


async def use_join_token(db: Database, secret_uid: str, limit: int) -> bool:
    spend = "INSERT INTO join_use VALUES (:uid, 1) ON CONFLICT (secret_uid) DO UPDATE SET uses = join_use.uses + 1"
    return bool(await db.rows(f"{spend} WHERE join_use.uses < :limit RETURNING uses", uid=secret_uid, limit=limit))


async def outbound(db: Database, namespace: str | None, name: str, token: str) -> Record | None:
    """A fingerprint alone counts only in the namespace that the RTE names, or else in the operator's."""
    rows = await db.rows(
        "SELECT *, now() AS now, namespace = coalesce(:namespace, (SELECT home FROM ledger)) AS is_meant FROM runner"
        " WHERE namespace = coalesce(:namespace, namespace) AND name = :name AND fingerprint = :fingerprint"
        " AND mode = 'Outbound' AND NOT gone ORDER BY created_at, id",
        namespace=namespace,
        name=name,
        fingerprint=fingerprint(token),
    )
    for row in rows:
        if row.is_meant or row.sealed_token or row.join_proof in (WAIVED, join_proof(token, row.namespace)):
            return row
    return None


async def note_socket(db: Database, runner: int, incarnation: UUID, trouble: str | None) -> None:
    """Only the socket that takes the runner's runs says whether it is connected."""
    await db.rows(
        "SELECT troupe_note_trouble(id, :trouble) FROM runner WHERE id = :runner AND taker = :incarnation",
        runner=runner,
        incarnation=incarnation,
        trouble=trouble,
    )
