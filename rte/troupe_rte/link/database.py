"""Database mode, in which the RTE (the program that runs Ansible) connects to PostgreSQL itself.

The operator announces new work with an HTTP request, called an offer. The RTE then claims a run from the database.
"""

import asyncio
import re
from urllib.parse import urlsplit
from uuid import UUID

from aiohttp import web

from troupe_core.database import jobs, runners
from troupe_core.database.connection import Database
from troupe_core.database.replicas import DatabaseLink
from troupe_core.database.rows import JobBrief
from troupe_core.runtime.tasks import repeat
from troupe_core.security.encryption import Cipher, fingerprint
from troupe_rte.replica.worker import Worker
from troupe_rte.settings import RteSettings


class DatabaseMode:
    """Provides the worker's `link` to the database, and the HTTP routes for offers and for single jobs."""

    def __init__(self, settings: RteSettings) -> None:
        assert settings.database_url and settings.encryption_secret
        self._settings = settings
        self._db = Database(settings.database_url, connections=3)
        self._cipher = Cipher(settings.encryption_secret)
        self._fingerprint = fingerprint(settings.rte_token)
        self.link = DatabaseLink(self._db, self._cipher, self._fingerprint, url=settings.url)

    async def serve(self, worker: Worker) -> None:
        """Listen for the NOTIFY that requests a heartbeat, and keep the RTE's runner registered if it is to do so."""

        def on_heartbeat_request(incarnation: str) -> None:
            if incarnation == str(worker.identity.incarnation):
                worker.beat_now.set()

        async def register() -> None:
            if not worker.draining:
                await runners.register(
                    self._db, self._cipher, settings.url, _runner_names(settings.url), settings.rte_token
                )
                worker.beat_now.set()

        settings = self._settings
        registering = [repeat(register, settings.rte_register_seconds)] if settings.rte_register else []
        await asyncio.gather(self._db.listen({"troupe_stop": on_heartbeat_request}), *registering)

    def routes(self, worker: Worker) -> list[web.RouteDef]:
        async def offer(_: web.Request) -> web.Response:
            if worker.refusal:
                raise web.HTTPServiceUnavailable(text=worker.refusal)
            claimed = await worker.offered()
            return web.json_response({"claimed": claimed}, status=202) if claimed else web.Response(status=204)

        async def show(request: web.Request) -> web.Response:
            job = await self._find_job(request)
            return web.json_response(job.model_dump(mode="json", exclude={"uid"}) | {"id": str(job.uid)})

        async def cancel(request: web.Request) -> web.Response:
            await jobs.abort(self._db, str((await self._find_job(request)).uid), "cancelled through the RTE's API")
            return web.Response(status=202)

        return [
            web.post("/rte/v1/jobs", offer),
            web.get("/rte/v1/jobs/{uid}", show),
            web.post("/rte/v1/jobs/{uid}/cancel", cancel),
        ]

    async def _find_job(self, request: web.Request) -> JobBrief:
        try:
            uid = str(UUID(request.match_info["uid"]))
        except ValueError:
            raise web.HTTPNotFound(text="a job's id is its metadata.uid") from None
        if job := await jobs.find_on_runner(self._db, uid, self._settings.url, self._fingerprint):
            return job
        raise web.HTTPNotFound(text="this runner has no such job")


def _runner_names(url: str) -> list[str]:
    """Return the names for a self-registered runner: the URL's host, or if that is taken, the host and port."""
    address = urlsplit(url)
    host = re.sub(r"[^a-z0-9.]+", "-", address.hostname or "").strip("-.") or "rte"
    return [host, f"{host}-{address.port or address.scheme}"]
