"""Runs the Job that refreshes a Project, an Inventory or a Template's hosts, and stores what it finds.

Only an RTE (the program that runs Ansible) can fetch a source or read an inventory, so a refresh is a Job. It runs no
task, stays out of the history, and is deleted as soon as its result is stored. One that fails stays, for its output.
"""

import hashlib
import json
import math
import secrets
from datetime import datetime
from typing import NamedTuple

from troupe_core import CREATED_BY, GROUP, REFRESH_ANNOTATION
from troupe_core.api.job import Job
from troupe_core.api.job_spec import RunnerRef
from troupe_core.api.project import MAX_PLAYBOOKS
from troupe_core.api.resource import AnyResource, Body
from troupe_core.api.states import Phase, Reason
from troupe_core.database import listings, refreshes, runners
from troupe_core.database.refreshes import Found, Refresh
from troupe_core.kube.client import ApiError
from troupe_core.protocol.host_lists import HostGroups
from troupe_operator.control.context import Component
from troupe_operator.jobs.resource_writes import build_owned_job

# However often users ask, two refreshes of one resource start at least this far apart.
MIN_INTERVAL_SECONDS = 5
# The wait after a failure starts here and doubles, so that a lasting failure does not keep a pool busy.
FIRST_RETRY_SECONDS = 120
# Watch events wake the owner. This interval makes up for a missed one, and notices that a pool has woken up.
RESYNC_SECONDS = 60
JOB_LIMITS = {"timeoutSeconds": 900, "ttlSecondsAfterFinished": 86400}
MAX_TEXT_CHARS = 256
# A Job that waits for one of these will go on by itself, so they are no problem to report.
NORMAL_WAITS = (None, Reason.WAITING_FOR_SLOT, Reason.RUNNING)


class RefreshState(NamedTuple):
    row: Refresh
    obstacle: tuple[str, str] | None
    """The reason and message with which the Job in progress is held up, as by a missing Secret."""
    seconds: float
    """When to look again."""


def owner_label(kind: type[AnyResource]) -> str:
    """Returns the label whose value, on the Job of a refresh, is the name of the resource that it refreshes."""
    return f"{GROUP}/{kind.kind.lower()}"


def _seconds_until_scheduled(row: Refresh, interval: int) -> float:
    """Periodic refreshes fall on multiples of their interval, so that they leave a pool idle in between."""
    began = row.started_at.timestamp()
    due = math.ceil(began / interval + 0.5) * interval
    retry = began + FIRST_RETRY_SECONDS * 2 ** min(row.failures - 1, 30) if row.failures else due
    return float(min(due, retry) - row.now.timestamp())


class Refresher(Component):
    """Starts the refreshes of resources when they are due, and collects the results."""

    async def request(self, owner: AnyResource, since: datetime | None = None) -> None:
        """Asks for a refresh that starts at `since` or later, by default now."""
        if await refreshes.request(self.db, owner, since):
            self.stores[type(owner)].request_reconcile(owner.key)

    async def advance(self, owner: AnyResource, spec: Body, interval: int) -> RefreshState | None:
        """Takes the owner's refresh one step further. `spec` is the resolved spec of the Job that does it.

        Returns None if something has changed meanwhile, and the caller must start again.
        """
        inputs = spec, owner.metadata.generation, owner.metadata.annotations.get(REFRESH_ANNOTATION)
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        row = await refreshes.load(self.db, owner)
        if row and row.digest == digest:
            if not row.finished_at:
                return await self._follow(owner, row, spec)
            if (seconds := await self._seconds_until_due(owner, row, spec, interval)) > 0:
                return RefreshState(row, None, min(seconds, RESYNC_SECONDS))
        name = f"{owner.name}-{'playbooks' if spec.get('listPlaybooks') else 'hosts'}-{secrets.token_hex(4)}"
        if (row := await refreshes.begin(self.db, owner, row, name, digest)) is None:
            return None
        async for job in self.kube.find_all(Job, owner.namespace, f"{owner_label(type(owner))}={owner.name}"):
            if job.spec.list_hosts and job.owner(owner.kind) and job.name != name:
                await self.kube.delete(job.body)
        return await self._follow(owner, row, spec)

    async def _seconds_until_due(self, owner: AnyResource, row: Refresh, spec: Body, interval: int) -> float:
        if row.requested_at and row.is_requested:
            due = max(row.requested_at.timestamp(), row.started_at.timestamp() + MIN_INTERVAL_SECONDS)
            return due - row.now.timestamp()
        if (seconds := _seconds_until_scheduled(row, interval)) > 0:
            return seconds
        # Nobody waits for a periodic refresh, so it is no reason to wake a pool that has been scaled to zero.
        wanted = RunnerRef(**spec["runnerRef"]) if "runnerRef" in spec else None
        runner = await runners.find_route(self.db, owner.namespace, wanted)
        return RESYNC_SECONDS if runner and not await refreshes.has_live_replica(self.db, runner.id) else 0

    async def _follow(self, owner: AnyResource, row: Refresh, spec: Body) -> RefreshState | None:
        """Creates the Job of a refresh that has begun, and stores its result once it has ended."""
        if (job := await self.stores[Job].get(f"{owner.namespace}/{row.job}")) is None:
            # Since `row` was read, another operator may have stored this Job's result and deleted the Job.
            latest = await refreshes.load(self.db, owner)
            if latest is None or latest.job != row.job or latest.finished_at:
                return None
            return RefreshState(row, None, RESYNC_SECONDS) if await self._create_job(owner, row, spec) else None
        status = job.status
        if not job.is_final:
            obstacle = None if status.reason in NORMAL_WAITS else (status.reason or "", status.message or "")
            return RefreshState(row, obstacle, RESYNC_SECONDS)
        # An Inventory may be empty, such as a cloud account without machines.
        if status.phase == Phase.SUCCEEDED or (owner.kind == "Inventory" and status.reason == Reason.NO_HOSTS_MATCHED):
            await self._store_listing(owner, row, job)
            await self.kube.delete(job.body)
        else:
            message = f"{(status.message or '').removesuffix('.')}; for more: troupe logs -n {job.namespace} {job.name}"
            await refreshes.store_failure(self.db, owner, row.job, status.reason or "", message)
        return None

    async def _create_job(self, owner: AnyResource, row: Refresh, spec: Body) -> bool:
        labels, annotations = {owner_label(type(owner)): owner.name}, {CREATED_BY: f"{owner.kind.lower()}:{owner.name}"}
        try:
            await self.kube.create(build_owned_job(owner, row.job, labels, annotations, JOB_LIMITS | spec))
        except ApiError as error:
            if not error.is_permanent and error.status != 403:
                raise
            message = f"the API server refused the Job that reads it: {error}"
            await refreshes.store_failure(self.db, owner, row.job, Reason.JOB_REFUSED, message)
            return False
        return True

    async def _store_listing(self, owner: AnyResource, row: Refresh, job: Job) -> None:
        listing = await listings.load(self.db, job.uid)
        hosts = HostGroups(hosts=sorted(listing.hosts))
        for host in hosts.hosts:
            for group in listing.hosts[host]:
                hosts.groups.setdefault(group, []).append(host)
        found = Found(
            job=row.job,
            digest=row.digest,
            at=row.now,
            revision=job.status.revision or next((one.revision for one in job.status.inventories or []), None),
            host_count=len(hosts.hosts),
            group_count=len(hosts.groups),
            playbooks=[path for path in listing.playbooks if len(path) <= MAX_TEXT_CHARS][:MAX_PLAYBOOKS],
            unmatched_patterns=[pattern[:MAX_TEXT_CHARS] for pattern in listing.unmatched_patterns[:MAX_PLAYBOOKS]],
        )
        await refreshes.store_success(self.db, owner, found, hosts)
