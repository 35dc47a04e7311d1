"""A real, migrated database with one runner, for tests that need no operator, RTE or Ansible.

The tests make the operator's calls directly, and play the part of the RTE with `Replica`.
"""

import asyncio
import functools
import itertools
import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

from hack.postgres import create_database, query
from troupe_core import ARCHIVE_ANNOTATION
from troupe_core.api.history import History
from troupe_core.api.job import Job, LogAccess
from troupe_core.api.runner import Runner
from troupe_core.database import archives, jobs, logs, maintenance, recovery, runners
from troupe_core.database.connection import Database
from troupe_core.database.migrate import migrate
from troupe_core.database.replicas import DatabaseLink, SocketLimits
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.link import (
    Batch,
    Claim,
    Event,
    Finish,
    Heartbeat,
    HostResult,
    Outcome,
    Progress,
    Slice,
    SlicePlacement,
    StartedRun,
)
from troupe_core.security.encryption import Cipher, fingerprint

CIPHER = Cipher("a-key-for-the-tests")
URL, TOKEN = "http://pool", "a-token-for-the-tests"
LOG = LogAccess(service="logs", namespace="a", key="key")
MEBI = 2**20


def resource(kind, name, namespace="a", annotations=None, **spec):
    """Return a resource with the metadata that the API server would have added."""
    metadata = {"uid": str(uuid4()), "namespace": namespace, "name": name, "annotations": annotations or {}}
    metadata |= {"generation": 1, "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    return kind({"metadata": metadata, "spec": spec, "status": {}})


def new_job(namespace="a", **spec):
    return resource(Job, "job", namespace, **{"playbook": {"inline": "[]"}} | spec)


def lines(*texts):
    """Return one output event for each text."""
    return [Event(kind="verbose", at=datetime.now(UTC), stdout=text) for text in texts]


@functools.cache
def _template_database(server_url):
    """Return the name of a migrated database. Copying it takes a fraction of the time that a migration takes."""

    async def prepare(url):
        await migrate(db := Database(url))
        await db.close()

    name = f"template_{secrets.token_hex(4)}"
    with ThreadPoolExecutor(1) as thread:  # The caller's thread may already be running an event loop.
        thread.submit(asyncio.run, prepare(create_database(server_url, name))).result()
    return name


def _new_database(server_url):
    name = f"test_{secrets.token_hex(6)}"
    query(f"{server_url}/postgres", f"CREATE DATABASE {name} TEMPLATE {_template_database(server_url)}")
    return f"{server_url}/{name}"


class DatabaseHarness:
    """A new database on the server, or the existing one at `url`. `open` gives it the runner `a/pool`."""

    def __init__(self, server_url, connections=4, url=None):
        self.database_url, self._needs_migration = url or _new_database(server_url), bool(url)
        self.db = Database(self.database_url, connections)
        self.link = DatabaseLink(self.db, CIPHER, fingerprint(TOKEN), url=URL)
        self.operator, self._sources_from = uuid4(), None
        self._generations = itertools.count(2)

    async def verify(self):
        """Let claims start, as the operator's sweep does after a restore."""
        if epoch := (await self.tick()).unverified_epoch:
            await recovery.mark_verified(self.db, epoch)

    async def open(self):
        if self._needs_migration:
            await migrate(self.db)
        await self.verify()
        self._runner = resource(Runner, "pool").body["metadata"]
        await self.declare()
        self.runner = (await runners.find_by_name(self.db, "a", "pool")).id
        return self

    async def declare(self, **spec):
        """Store a new generation of the runner, with this spec."""
        self._runner["generation"] += 1
        runner = Runner({"metadata": self._runner, "spec": {"url": URL, **spec}})
        await runners.declare(self.db, CIPHER, runner, token=TOKEN)
        self._sources_from = runner.sources_from

    async def socket(self, lease_seconds=600, output_bytes=2**30, **spec):
        """Switch the runner to outbound mode, and return the link that an operator would use for its socket."""
        await self.declare(mode="Outbound", **spec)
        return DatabaseLink(
            self.db, CIPHER, fingerprint(TOKEN), limits=SocketLimits(self.runner, lease_seconds, output_bytes)
        )

    async def archive(self, token="token", namespace="a", since=datetime(2025, 1, 1, tzinfo=UTC), **spec):
        """Give the namespace a History with this spec, and return the id of its archive."""
        history = resource(History, "default", namespace, {ARCHIVE_ANNOTATION: token}, **spec)
        await archives.declare_archive(self.db, history, since)
        await archives.rearchive_namespace(self.db, namespace)
        return history.archive

    async def tick(self):
        return await maintenance.tick(self.db, self.operator, "a", 3600)

    async def submit(self, inputs=None, labels=None, **fields):
        """Queue a Job with these fields in its spec, and return its row's id and its uid."""
        job = new_job(**fields)
        job.metadata.labels = labels or {}
        assert job.spec_error is None
        row = await jobs.ensure_row(self.db, job)
        await jobs.submit(self.db, CIPHER, row, job, self.runner, inputs or Inputs(), self._sources_from)
        return row.id, job.uid

    async def change(self, job, priority=0, suspended=False):
        """Edit a job's priority and suspension."""
        uid, generation = await self._uid(job), next(self._generations)
        await jobs.set_priority_and_suspension(self.db, uid, generation, priority, suspended=suspended)

    async def abort(self, job):
        await jobs.abort(self.db, await self._uid(job), "aborted")

    async def _uid(self, job):
        return await self.db.value("SELECT uid FROM job WHERE id = :job", job=job)

    async def replica(self, name="rte", slots=2, memory=1000, link=None, **facts):
        """Start a simulated replica. `facts` are further fields of its heartbeat."""
        replica = Replica(link or self.link, name, slots, memory, facts)
        await replica.beat(first=True)
        return replica

    async def expire(self, replica):
        """Let a replica's lease expire, so that its runs are abandoned."""
        await self.db.rows("UPDATE ledger SET steady_since = now() - interval '1 day'")
        await self.db.rows(
            "UPDATE replica SET heartbeat_at = now() - 2 * lease WHERE incarnation = :it", it=replica.incarnation
        )
        for incarnation in (await self.tick()).expired:
            await maintenance.expire_replica(self.db, incarnation)

    async def pass_time(self):
        """End every retry's backoff, and every wait for an abandoned run to die."""
        await self.db.rows("UPDATE run SET not_before = now() WHERE not_before > now()")
        await self.db.rows("UPDATE job SET wake_at = CASE WHEN wake_at IS NOT NULL THEN now() END, fenced_until = NULL")
        await self.advance_due_jobs()

    async def advance_due_jobs(self):
        while await maintenance.advance_due_jobs(self.db) == 0:
            pass


class Replica:
    """A simulated RTE replica, which tracks its runs and tickets as a real one does, but runs nothing."""

    def __init__(self, link, name, slots, memory, facts):
        self.link, self.incarnation, self.held, self.ticket = link, facts.pop("incarnation", uuid4()), {}, 0
        self.ran = []
        given = {
            "max_jobs": slots,
            "memory": memory * MEBI,
            "lease_seconds": 600,
            "version": "",
            "ansible": "",
            "sandbox": "",
        }
        self.identity = Heartbeat(incarnation=self.incarnation, id=name, **given | facts)

    async def beat(self, **state):
        return await self.link.heartbeat(
            self.identity.model_copy(
                update={"held": list(self.held), "ticket": self.ticket, "ran": self.ran[-200:]} | state
            )
        )

    async def claim(self):
        self.ticket += 1
        if run := await self.link.claim(
            Claim(incarnation=self.incarnation, ticket=self.ticket, disk=self.identity.disk)
        ):
            self.held[run.run] = run
            self.ran.append(StartedRun(job=run.job, slice=run.slice, attempt=run.attempt))
        return run

    async def append(self, run, first, events):
        await self.link.append(Batch(run=run.run, incarnation=self.incarnation, first=first, events=events))

    async def finish(self, run, ending="Succeeded", events=0):
        """End a run. A sliced job has the hosts a to e, and in a slice that does not succeed, the last host fails."""
        outcome = Outcome(ending=ending, reason=ending, message="", hosts_known=ending == "Failed")
        if run.lists_hosts and ending == "Succeeded":
            size = run.spec.slices.size
            outcome.slices = [
                Slice(hosts=[*"abcde"[first : first + size]], scope=SlicePlacement()) for first in range(0, 5, size)
            ]
        elif run.hosts and not run.lists_hosts:
            failed = None if ending == "Succeeded" else run.hosts[-1]
            hosts = [HostResult(host=host, result="failed" if host == failed else "ok") for host in run.hosts]
            events += 1
            await self.append(run, events, [Event(kind="progress", at=0, progress=Progress(hosts=hosts, listed=True))])
        await self.link.finish(Finish(run=run.run, incarnation=self.incarnation, events=events, outcome=outcome))
        self.held.pop(run.run, None)


def with_database(test):
    """Turn an async test, whose argument is a new test database, into a function that pytest can run."""

    def run(postgres_url):
        async def opened():
            db_harness = await DatabaseHarness(postgres_url).open()
            try:
                await test(db_harness)
            finally:
                await db_harness.db.close()

        asyncio.run(opened())

    run.__name__ = test.__name__
    return run


async def phase(db_harness, uid):
    """Return the job's phase and reason."""
    row = await jobs.load_view(db_harness.db, uid)
    return row.phase, row.reason


async def output(db_harness, uid):
    return "".join(
        event["stdout"]
        for event in await logs.read_events(
            db_harness.db, await logs.load_head(db_harness.db, uid), 0, logs.EventFilter()
        )
    )
