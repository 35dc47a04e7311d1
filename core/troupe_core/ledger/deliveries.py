"""What each webhook has launched, so that no delivery launches twice. A hook is named `namespace/template/name`."""

from typing import NamedTuple

from troupe_core.api.launch import LaunchStatus
from troupe_core.api.states import Phase
from troupe_core.ledger.database import Database

# A signed body has no time in it, so it could be sent again for as long as the token stays.
KEEP_DAYS = 400


class Taken(NamedTuple):
    launch: str
    launched: bool


class TooManyError(Exception):
    def __init__(self, seconds: int) -> None:
        self.seconds = seconds


async def take(db: Database, hook: str, keys: list[str], launch: str, per_minute: int) -> dict[str, Taken]:
    """Each key's Launch: an earlier one, or else this."""
    answer = await db.call("take_delivery", hook=hook, keys=keys, launch=launch, per_minute=per_minute)
    if "wait" in answer:
        raise TooManyError(max(int(answer["wait"]), 1))
    return {key: Taken(**taken) for key, taken in answer["keys"].items()}


async def note_launched(db: Database, hook: str, launch: str) -> None:
    await db.rows("UPDATE delivery SET launched = true WHERE hook = :hook AND launch = :it", hook=hook, it=launch)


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
    progress = LaunchStatus.model_validate_json(text) if text else LaunchStatus(phase=Phase.PENDING)
    if finished_at and progress.phase != phase:
        return LaunchStatus(phase=phase, reason=phase, message="the Launch was deleted", completion_time=finished_at)
    return progress


async def prune(db: Database) -> None:
    await db.rows(
        "DELETE FROM delivery WHERE ctid = ANY (ARRAY("
        f"SELECT ctid FROM delivery WHERE at < now() - interval '{KEEP_DAYS} days' LIMIT 5000))"
    )
