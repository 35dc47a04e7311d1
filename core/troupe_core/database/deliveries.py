"""What each webhook has launched, so that no delivery launches twice. A hook is named `namespace/template/name`."""

from troupe_core.api.launch import LaunchStatus
from troupe_core.api.states import Phase
from troupe_core.database.connection import Database

# A signed body has no time in it, so it could be sent again for as long as the token stays.
KEEP_DAYS = 400


class TooManyError(Exception):
    def __init__(self, seconds: int) -> None:
        self.seconds = seconds


async def launched(db: Database, hook: str, keys: list[str]) -> dict[str, str]:
    """The Launch of each key that has had one. An operator may have died between creating it and saying so."""
    rows = await db.rows(
        "SELECT key, launch FROM delivery d WHERE hook = :hook AND key = ANY (:keys) AND (launched OR EXISTS ("
        " SELECT FROM launch WHERE namespace = split_part(hook, '/', 1) AND name = d.launch))",
        hook=hook,
        keys=keys,
    )
    return {key: launch for key, launch in rows}  # noqa: C416


async def take(db: Database, hook: str, keys: list[str], launch: str, per_minute: int) -> dict[str, str]:
    """The name that each key's Launch is to have: one that it was given earlier, or else this."""
    answer = await db.call("take_delivery", hook=hook, keys=keys, launch=launch, per_minute=per_minute)
    if "wait" in answer:
        raise TooManyError(max(int(answer["wait"]), 1))
    return dict(answer["keys"])


async def had_other_body(db: Database, hook: str, key: str, key_id: str, digest: str) -> bool:
    """Whether the key was taken with another body. The first call after `take` records the body's digest.

    Digests that were made with different encryption keys cannot be compared, and count as the same body.
    """
    rows = await db.rows(
        "UPDATE delivery SET body_digest = coalesce(body_digest, CASE WHEN NOT launched THEN :it END)"
        " WHERE hook = :hook AND key = :key RETURNING starts_with(body_digest, :key_id) AND body_digest <> :it",
        hook=hook,
        key=key,
        key_id=key_id,
        it=f"{key_id} {digest}",
    )
    return bool(rows and rows[0][0])


async def note_launched(db: Database, hook: str, launch: str, served: list[str] | None) -> None:
    """With `served`, its other keys are set free: an earlier delivery had them, and this one did not."""
    await db.rows(
        "WITH freed AS (DELETE FROM delivery WHERE hook = :hook AND launch = :it"
        " AND key <> ALL (CAST(:served AS text[])))"
        " UPDATE delivery SET launched = true WHERE hook = :hook AND launch = :it"
        " AND coalesce(key = ANY (CAST(:served AS text[])), true)",
        hook=hook,
        it=launch,
        served=served,
    )


async def progress_of(db: Database, hook: str, by: str, launch: str) -> LaunchStatus | None:
    """None unless this hook has made that Launch."""
    rows = await db.rows(
        "SELECT l.progress, l.phase, l.finished_at FROM delivery d LEFT JOIN launch l"
        " ON (l.namespace, l.template, l.name, l.created_by)"
        " = (split_part(hook, '/', 1), split_part(hook, '/', 2), d.launch, :by)"
        " WHERE hook = :hook AND d.launch = :launch AND (l.uid IS NOT NULL OR d.at > now() - interval '1 day')"
        " ORDER BY l.created_at LIMIT 1",
        hook=hook,
        by=by,
        launch=launch,
    )
    if not rows:
        return None
    text, phase, finished_at = rows[0]
    if finished_at and not phase:
        return None  # It was purged.
    progress = LaunchStatus.model_validate_json(text) if text else LaunchStatus(phase=Phase.PENDING)
    if finished_at:
        return progress.once_ended().model_copy(update={"completion_time": progress.completion_time or finished_at})
    return progress


async def prune(db: Database) -> None:
    await db.rows(
        "DELETE FROM delivery WHERE ctid = ANY (ARRAY("
        f"SELECT ctid FROM delivery WHERE at < now() - interval '{KEEP_DAYS} days' LIMIT 5000))"
    )
