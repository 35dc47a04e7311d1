"""Remembers what each webhook has launched, so that a sender's repeated delivery creates no second Launch.

A `hook` is a webhook's full name, `namespace/template/name`. A `key` identifies one thing to launch for: a signed body,
one firing of an alert, or the sender's Idempotency-Key. Each key gets a Launch's name before that Launch is created, so
a repeat either finds the Launch or finishes what a crashed operator began.
"""

from troupe_core.api.launch import LaunchStatus
from troupe_core.api.states import Phase
from troupe_core.database.connection import Database

# Keys are kept this long because a signed body has no timestamp. It can be replayed until the webhook's token changes.
KEEP_DAYS = 400


class RateLimitError(Exception):
    """The webhook is over its limit of Launches per minute, and has room again after `seconds`."""

    def __init__(self, seconds: int) -> None:
        self.seconds = seconds


async def find_launches(db: Database, hook: str, keys: list[str]) -> dict[str, str]:
    """Maps the keys that already have a Launch to its name.

    An operator may have died between creating a Launch and marking its keys, so the table `launch` counts too.
    """
    query = """
        SELECT key, launch FROM delivery d WHERE hook = :hook AND key = ANY (:keys)
            AND (launched OR EXISTS (SELECT FROM launch WHERE namespace = split_part(hook, '/', 1) AND name = d.launch))
    """
    return await db.mapping(query, hook=hook, keys=keys)


async def reserve_keys(db: Database, hook: str, keys: list[str], launch: str, per_minute: int) -> dict[str, str]:
    """Reserves the name `launch` for the keys that are new. Returns each key's Launch name, old or new."""
    answer = await db.call("reserve_delivery", hook=hook, keys=keys, launch=launch, per_minute=per_minute)
    if "wait" in answer:
        raise RateLimitError(max(int(answer["wait"]), 1))
    return dict(answer["keys"])


async def had_other_body(db: Database, hook: str, key: str, key_id: str, digest: str) -> bool:
    """Whether an Idempotency-Key first came with another body. The first call after `reserve_keys` stores `digest`.

    Digests that were made with different encryption keys cannot be compared, and count as the same body.
    """
    query = """
        UPDATE delivery SET body_digest = coalesce(body_digest, CASE WHEN NOT launched THEN :digest END)
        WHERE hook = :hook AND key = :key RETURNING starts_with(body_digest, :key_id) AND body_digest <> :digest
    """
    return bool(await db.value(query, hook=hook, key=key, key_id=key_id, digest=f"{key_id} {digest}"))


async def mark_launched(db: Database, hook: str, launch: str, covered_keys: list[str] | None) -> None:
    """Records that the Launch exists. `covered_keys` lists the keys that it was created for, if the caller created it.

    An earlier delivery may have reserved that name for more keys, and then failed. Those keys are released, so that
    they can get a Launch of their own.
    """
    query = """
        WITH freed AS (
            DELETE FROM delivery WHERE hook = :hook AND launch = :launch AND key <> ALL (CAST(:covered AS text[]))
        ) UPDATE delivery SET launched = true
        WHERE hook = :hook AND launch = :launch AND coalesce(key = ANY (CAST(:covered AS text[])), true)
    """
    await db.rows(query, hook=hook, launch=launch, covered=covered_keys)


async def load_launch_status(db: Database, hook: str, by: str, launch: str) -> LaunchStatus | None:
    """Returns a Launch's status for a sender that polls. It is None unless this webhook, as the user `by`, made it."""
    query = """
        SELECT l.progress, l.phase, l.finished_at FROM delivery d LEFT JOIN launch l
            ON (l.namespace, l.template, l.name, l.created_by)
                = (split_part(hook, '/', 1), split_part(hook, '/', 2), d.launch, :by)
        WHERE hook = :hook AND d.launch = :launch AND (l.uid IS NOT NULL OR d.at > now() - interval '1 day')
        ORDER BY l.created_at LIMIT 1
    """
    if not (rows := await db.rows(query, hook=hook, by=by, launch=launch)):
        return None
    text, phase, finished_at = rows[0]
    if finished_at and not phase:
        return None  # The Launch was purged.
    progress = LaunchStatus.model_validate_json(text) if text else LaunchStatus(phase=Phase.PENDING)
    if finished_at:
        return progress.as_archived().model_copy(update={"completion_time": progress.completion_time or finished_at})
    return progress


async def prune(db: Database) -> None:
    """Deletes a batch of the keys that are older than `KEEP_DAYS`."""
    await db.rows(
        "DELETE FROM delivery WHERE ctid = ANY (ARRAY("
        f"SELECT ctid FROM delivery WHERE at < now() - interval '{KEEP_DAYS} days' LIMIT 5000))"
    )
