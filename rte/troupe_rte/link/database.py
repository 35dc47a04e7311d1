"""Database mode: the RTE holds connections to the ledger, and offers reach it over HTTP."""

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
    def __init__(self, settings: RteSettings) -> None:
        assert settings.database_url and settings.encryption_secret
        self._settings = settings
        self._db = Database(settings.database_url, connections=3)
        self._cipher = Cipher(settings.encryption_secret)
        self._fingerprint = fingerprint(settings.rte_token)
        self.link = DatabaseLink(self._db, self._cipher, self._fingerprint, url=settings.url)

    async def serve(self, worker: Worker) -> None:
        def heard(incarnation: str) -> None:
            if incarnation == str(worker.identity.incarnation):
                worker.beat_now.set()

        async def register() -> None:
            if not worker.draining:
                await runners.register(self._db, self._cipher, settings.url, _names(settings.url), settings.rte_token)
                worker.beat_now.set()

        settings = self._settings
        registering = [repeat(register, settings.rte_register_seconds)] if settings.rte_register else []
        await asyncio.gather(self._db.listen({"troupe_stop": heard}), *registering)

    def routes(self, worker: Worker) -> list[web.RouteDef]:
        async def offer(_: web.Request) -> web.Response:
            if worker.refusal:
                raise web.HTTPServiceUnavailable(text=worker.refusal)
            claimed = await worker.offered()
            return web.json_response({"claimed": claimed}, status=202) if claimed else web.Response(status=204)

        async def show(request: web.Request) -> web.Response:
            job = await self._job(request)
            return web.json_response(job.model_dump(mode="json", exclude={"uid"}) | {"id": str(job.uid)})

        async def cancel(request: web.Request) -> web.Response:
            await jobs.abort(self._db, str((await self._job(request)).uid), "cancelled through the RTE's API")
            return web.Response(status=202)

        return [
            web.post("/rte/v1/jobs", offer),
            web.get("/rte/v1/jobs/{uid}", show),
            web.post("/rte/v1/jobs/{uid}/cancel", cancel),
        ]

    async def _job(self, request: web.Request) -> JobBrief:
        try:
            uid = str(UUID(request.match_info["uid"]))
        except ValueError:
            raise web.HTTPNotFound(text="a job's id is its metadata.uid") from None
        if job := await jobs.find_on_runner(self._db, uid, self._settings.url, self._fingerprint):
            return job
        raise web.HTTPNotFound(text="this runner has no such job")


def _names(url: str) -> list[str]:
    """The host, and for when that is taken, the host with the port."""
    address = urlsplit(url)
    host = re.sub(r"[^a-z0-9.]+", "-", address.hostname or "").strip("-.") or "rte"
    return [host, f"{host}-{address.port or address.scheme}"]
