"""Stores the refreshes of Projects, Inventories and Templates' hosts, and the hosts and groups that they find.

Each such resource, the owner, has one row. Every change names the Job that the caller has seen in that row, so several
operators start one Job between them, and the result of a Job that has been replaced is dropped.
"""

from datetime import datetime

from pydantic import BaseModel, Json

from troupe_core.api.resource import AnyResource
from troupe_core.database.connection import Database
from troupe_core.database.rows import Row
from troupe_core.protocol.host_lists import HostGroups


class Found(BaseModel):
    """The summary of a successful refresh. It is small, unlike the list of hosts."""

    job: str
    digest: str
    at: datetime
    revision: str | None
    host_count: int
    group_count: int
    playbooks: list[str]
    unmatched_patterns: list[str]


class Refresh(Row):
    """An owner's latest refresh, as of the database's time `now`."""

    now: datetime
    job: str
    digest: str
    started_at: datetime
    finished_at: datetime | None
    requested_at: datetime | None
    failures: int
    reason: str | None
    """Why the latest refresh that ended has failed, if it has."""
    message: str | None
    found: Json[Found] | None

    @property
    def current(self) -> Found | None:
        """The latest success, unless the owner has been edited since."""
        return self.found if self.found and self.found.digest == self.digest else None

    @property
    def is_requested(self) -> bool:
        return bool(self.requested_at and self.requested_at > self.started_at)


COLUMNS = ", ".join("now() AS now" if name == "now" else name for name in Refresh.model_fields)


async def load(db: Database, owner: AnyResource) -> Refresh | None:
    return await db.first(Refresh, f"SELECT {COLUMNS} FROM refresh WHERE owner = :owner", owner=owner.uid)


async def load_hosts(db: Database, owner: AnyResource) -> HostGroups:
    hosts = await db.value("SELECT hosts FROM refresh WHERE owner = :owner", owner=owner.uid)
    return HostGroups.model_validate_json(hosts or "{}")


async def begin(db: Database, owner: AnyResource, last: Refresh | None, job: str, digest: str) -> Refresh | None:
    """Record a new refresh and return it. Return None if another operator has begun one since `last` was read."""
    query = f"""
        INSERT INTO refresh AS old (owner, namespace, job, digest) VALUES (:owner, :namespace, :job, :digest)
        ON CONFLICT (owner) DO UPDATE SET job = :job, digest = :digest, started_at = now(), finished_at = NULL,
            failures = CASE WHEN old.digest = :digest THEN old.failures ELSE 0 END,
            reason = CASE WHEN old.digest = :digest THEN old.reason END,
            message = CASE WHEN old.digest = :digest THEN old.message END
        WHERE old.job = :last RETURNING {COLUMNS}
    """
    identity = {"owner": owner.uid, "namespace": owner.namespace}
    return await db.first(Refresh, query, **identity, job=job, digest=digest, last=last.job if last else "")


async def store_success(db: Database, owner: AnyResource, found: Found, hosts: HostGroups) -> None:
    query = """
        UPDATE refresh SET finished_at = :at, found = :found, hosts = :hosts,
            failures = 0, reason = NULL, message = NULL
        WHERE owner = :owner AND job = :job AND finished_at IS NULL
    """
    texts = {"found": found.model_dump_json(), "hosts": hosts.model_dump_json()}
    await db.rows(query, owner=owner.uid, job=found.job, at=found.at, **texts)


async def store_failure(db: Database, owner: AnyResource, job: str, reason: str, message: str) -> None:
    query = """
        UPDATE refresh SET finished_at = now(), failures = failures + 1, reason = :reason, message = :message
        WHERE owner = :owner AND job = :job AND finished_at IS NULL
    """
    await db.rows(query, owner=owner.uid, job=job, reason=reason, message=message)


async def request(db: Database, owner: AnyResource, since: datetime | None) -> bool:
    """Ask for a refresh that starts at `since` or later, by default now. Return whether that is a new request."""
    query = """
        UPDATE refresh SET requested_at = coalesce(:since, now())
        WHERE owner = :owner AND coalesce(:since, now()) > greatest(requested_at, started_at) RETURNING 1
    """
    return bool(await db.rows(query, owner=owner.uid, since=since))


async def has_live_replica(db: Database, runner: int) -> bool:
    query = "SELECT 1 FROM replica WHERE runner_id = :runner AND state = 'live' AND troupe_is_alive(replica) LIMIT 1"
    return bool(await db.rows(query, runner=runner))


async def keep_only(db: Database, namespace: str | None, owners: list[str]) -> None:
    """Delete the rows of all other owners, in one namespace or in all. New rows stay, as the caller may lag."""
    query = """
        DELETE FROM refresh WHERE namespace = coalesce(:namespace, namespace)
            AND started_at < now() - interval '5 minutes' AND owner <> ALL (CAST(:owners AS uuid[]))
    """
    await db.rows(query, namespace=namespace, owners=owners)
