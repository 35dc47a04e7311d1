"""Serves a namespace's archive of finished Jobs and Launches, for `troupe history`, `troupe hosts` and the page.

A caller needs the key from the status of the namespace's History. So Kubernetes RBAC on that resource decides who may
read the archive, although the operator never learns who is calling.
"""

import contextlib
from dataclasses import dataclass
from typing import cast
from uuid import UUID

from aiohttp import web
from pydantic import BaseModel

from troupe_core import API_VERSION, LOG_KEY_HEADER
from troupe_core.api.job import Job, JobStatus
from troupe_core.api.launch import Launch, LaunchStatus, StepPhase
from troupe_core.api.resource import Body
from troupe_core.api.states import FINAL_PHASES
from troupe_core.database import archives, history, history_export, jobs, launches
from troupe_core.database.connection import UnwritableError
from troupe_core.protocol.history import EntryQuery, ExportQuery, HostQuery, Text
from troupe_core.protocol.history_export import ExportPage
from troupe_core.security.encryption import same_secret
from troupe_operator.control.context import Component
from troupe_operator.histories.controller import derive_archive_key
from troupe_operator.histories.database_size import DatabaseSize
from troupe_operator.histories.policy_check import check_policy
from troupe_operator.http import preview_output
from troupe_operator.jobs import status

# A request spends at most about this long on archiving the Jobs that have just ended.
MAX_ARCHIVING_SECONDS = 2


class NameQuery(BaseModel):
    name: Text


@dataclass
class HistoryReader(Component):
    """Answers `GET /histories/{archive}/{part}` on the log port."""

    database_size: DatabaseSize

    async def read(self, request: web.Request) -> object:
        archive, part, query = self._authorize(request), request.match_info["part"], dict(request.query)
        if part == "space":
            return {"used": await self.database_size.measure(), "limit": self.database_size.limit}
        if part == "export":
            return await self._read_export_page(archive, ExportQuery.model_validate(query))
        await self._archive_latest_jobs(archive)
        if part == "entries":
            entries = await history.list_entries(self.db, archive, EntryQuery.model_validate(query))
            return {"entries": [preview_output.redact_history_entry(one) for one in entries]}
        if part == "hosts":
            return {"hosts": await history.list_hosts(self.db, archive, HostQuery.model_validate(query))}
        name = NameQuery.model_validate(query).name
        return {"found": await self._rebuild_resource(archive, name, is_launch=part == Launch.plural)}

    def _authorize(self, request: web.Request) -> UUID:
        """Returns the id of the requested archive, if the request has its key."""
        with contextlib.suppress(ValueError):
            archive = UUID(request.match_info["archive"])
            if same_secret(request.headers.get(LOG_KEY_HEADER, ""), derive_archive_key(self.cipher, archive)):
                return archive
        raise web.HTTPForbidden(text="the key to this history is wrong or missing")

    async def _archive_latest_jobs(self, archive: UUID) -> None:
        """Archives the Jobs that have just ended, so that a user sees them without waiting for the background loop."""
        if namespace := await history.find_namespace(self.db, archive):
            with contextlib.suppress(UnwritableError):
                await archives.archive_finished_jobs(self.db, namespace, MAX_ARCHIVING_SECONDS)

    async def _read_export_page(self, archive: UUID, query: ExportQuery) -> ExportPage:
        """An export must be whole, so its pages stay empty until every Job that belongs in it has been archived."""
        if (namespace := await history.find_namespace(self.db, archive)) is None:
            raise web.HTTPServiceUnavailable(text="the database does not have this archive yet; try again in a minute")
        if not query.after:
            await check_policy(self.db, self.kube, namespace)
        query = await history_export.fix_end(self.db, query)
        if await history_export.has_backlog(self.db, archive, namespace, query):
            await archives.archive_finished_jobs(self.db, namespace, MAX_ARCHIVING_SECONDS)
            return ExportPage(rows=[], next=query.as_parameters())
        return await history_export.read_page(self.db, archive, query)

    async def _rebuild_resource(self, archive: UUID, name: str, *, is_launch: bool) -> Body | None:
        """Rebuilds an archived Job or Launch in the API server's format, so that clients treat it like a live one."""
        if (record := await history.find_record(self.db, archive, name, is_launch=is_launch)) is None:
            return None
        # Early releases stored no record of a Job's spec.
        about = record.about or {"metadata": {}, "spec": {"playbook": {"path": "unknown"}}}
        identity = {"namespace": record.namespace, "name": record.name, "uid": record.uid}
        server_fields = {"generation": 1, "resourceVersion": "0", "creationTimestamp": record.created_at.isoformat()}
        last_status: LaunchStatus | JobStatus
        if is_launch:
            last_status = await self._complete_launch_status(record.uid, record.progress or LaunchStatus())
        elif row := await jobs.load_view(self.db, record.uid):
            last_status = status.build_status_from_row(row, self.log_service.access(row.log_key))
        else:
            return None
        kind = Launch.kind if is_launch else Job.kind
        metadata = about["metadata"] | identity | server_fields
        return about | {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "status": last_status.wire()}

    async def _complete_launch_status(self, uid: str, stored: LaunchStatus) -> LaunchStatus:
        """Completes the status of a Launch that was deleted while it ran, from the Jobs of its unfinished steps."""
        if stored.phase in FINAL_PHASES:
            return stored
        row = await launches.load_view(self.db, uid)
        for step in stored.steps or []:
            if step.uid and not step.has_ended and (job := await jobs.load_view(self.db, step.uid)) and job.finished_at:
                ended = status.build_status_from_row(job, self.log_service.access(job.log_key))
                step.phase, step.reason = cast(StepPhase, str(job.phase)), ended.reason or ""
                step.message, step.hosts, step.completion_time = ended.message, ended.hosts, ended.completion_time
        return stored.as_archived(row.finished_at if row else None)
