"""Serves a namespace's archive to whoever has the key from its History's status."""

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
from troupe_core.database import archives, history, jobs, launches
from troupe_core.database.connection import Database, UnwritableError
from troupe_core.protocol.history import EntryQuery, HostQuery, Text
from troupe_core.security.encryption import Cipher, same_secret
from troupe_operator.histories.controller import key_of
from troupe_operator.histories.space import Space
from troupe_operator.http import preview_output
from troupe_operator.jobs import status
from troupe_operator.jobs.reporting import LogService

FILING_SECONDS = 2


class Named(BaseModel):
    name: Text


@dataclass(frozen=True)
class HistoryReader:
    db: Database
    cipher: Cipher
    space: Space
    log_service: LogService

    async def read(self, request: web.Request) -> object:
        archive, part, query = self._authorized(request), request.match_info["part"], dict(request.query)
        if part == "space":
            return {"used": await self.space.measure(), "limit": self.space.limit}
        await self._file_latest(archive)
        if part == "entries":
            entries = await history.entries(self.db, archive, EntryQuery.model_validate(query))
            return {"entries": [preview_output.redact_history_entry(one) for one in entries]}
        if part == "hosts":
            return {"hosts": await history.hosts(self.db, archive, HostQuery.model_validate(query))}
        return {
            "found": await self._resource(archive, Named.model_validate(query).name, of_launch=part == Launch.plural)
        }

    def _authorized(self, request: web.Request) -> UUID:
        with contextlib.suppress(ValueError):
            archive = UUID(request.match_info["archive"])
            if same_secret(request.headers.get(LOG_KEY_HEADER, ""), key_of(self.cipher, archive)):
                return archive
        raise web.HTTPForbidden(text="the key to this history is wrong or missing")

    async def _file_latest(self, archive: UUID) -> None:
        """So that a Job which has just ended is there."""
        if namespace := await history.namespace_of(self.db, archive):
            with contextlib.suppress(UnwritableError):
                await archives.file_ended(self.db, namespace, FILING_SECONDS)

    async def _resource(self, archive: UUID, name: str, *, of_launch: bool) -> Body | None:
        """As much of it as is kept, in the shape that the API server gave it."""
        if (record := await history.record(self.db, archive, name, of_launch=of_launch)) is None:
            return None
        about = record.about or {"metadata": {}, "spec": {"playbook": {"path": "unknown"}}}
        metadata = {
            "namespace": record.namespace,
            "name": record.name,
            "uid": record.uid,
            "generation": 1,
            "resourceVersion": "0",
        }
        metadata["creationTimestamp"] = record.created_at.isoformat()
        shown: LaunchStatus | JobStatus
        if of_launch:
            shown = await self._last_status(record.uid, record.progress or LaunchStatus())
        elif row := await jobs.view(self.db, record.uid):
            shown = status.of_row(row, self.log_service.access(row.log_key))
        else:
            return None
        kind = Launch.kind if of_launch else Job.kind
        return about | {
            "apiVersion": API_VERSION,
            "kind": kind,
            "metadata": about["metadata"] | metadata,
            "status": shown.wire(),
        }

    async def _last_status(self, uid: str, stored: LaunchStatus) -> LaunchStatus:
        """Nothing updates a Launch after its deletion, so the steps that ran then are read from their Jobs."""
        if stored.phase in FINAL_PHASES:
            return stored
        row = await launches.view(self.db, uid)
        for step in stored.steps or []:
            if step.uid and not step.has_ended and (job := await jobs.view(self.db, step.uid)) and job.finished_at:
                ended = status.of_row(job, self.log_service.access(job.log_key))
                step.phase, step.reason = cast(StepPhase, str(job.phase)), ended.reason or ""
                step.message, step.hosts, step.completion_time = ended.message, ended.hosts, ended.completion_time
        return stored.once_ended(row.finished_at if row else None)
