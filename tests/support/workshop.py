"""The real ledger, engine and Ansible in this process: no Kubernetes, no operator, and no socket between them."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.books import TOKEN, URL, Books
from tests.support.remotes import write_files
from tests.support.stack import COLOUR, scratch
from troupe_core.database import jobs, logs
from troupe_core.protocol.inputs import Inputs
from troupe_operator.jobs import outputs
from troupe_rte.engine.client import Engine
from troupe_rte.engine.protocol import now
from troupe_rte.output import outcome
from troupe_rte.output.spool import RunSpool, Spool
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.host import Host
from troupe_rte.prepare.relay import Courier
from troupe_rte.replica.run import Facilities, Run
from troupe_rte.settings import RteSettings


@dataclass
class Ended:
    spec: dict
    uid: str
    phase: str
    reason: str
    message: str
    attempts: int
    rows: dict[str, dict]
    events: list[dict]
    outputs: dict | None

    @property
    def results(self):
        return {host: row["result"] for host, row in self.rows.items()}

    @property
    def log(self):
        return COLOUR.sub("", "".join(event["stdout"] for event in self.events))


class Workshop:
    @classmethod
    @contextlib.contextmanager
    def open(cls, postgres_url):
        with scratch() as (folder, started), asyncio.Runner() as loop:
            shop = cls(folder, started, loop, loop.run(Books(postgres_url).open()))
            try:
                yield shop
            finally:
                loop.run(shop.books.db.close())
                loop.run(shop.facilities.engine.warm_up()).close()

    def __init__(self, folder, started, loop, books):
        self.folder, self.started, self.loop, self.books = folder, started, loop, books
        (projects := folder / "projects").mkdir()
        self.projects = projects
        given = {"database_url": books.database_url, "encryption_secret": TOKEN, "rte_token": TOKEN, "rte_url": URL}
        host = Host(RteSettings(**given, rte_state_dir=folder / "rte", ansible_path=projects))
        engine, cache = Engine(host.env, host.engine_home, host.lock), Cache(host.cache, 2**30, 2**30)
        self.facilities = Facilities(host, engine, cache, books.link)
        self.spool = Spool(host.spool, 2**28)
        self.replica = loop.run(books.replica(slots=100))

    def project(self, name, files):
        write_files(self.projects / name, files)
        return {
            "source": {"local": {"path": name}},
            "playbook": {"path": "site.yml"},
            "inventory": {"paths": ["hosts"]},
        }

    def run(self, spec, inputs=None, abort_when=None, after_run=None):
        """Sees a Job through all its runs, one at a time."""
        return self.loop.run(self._run(spec, inputs or Inputs(), abort_when, after_run))

    def rerun_failed(self, job, inputs=None, **changes):
        hosts = [host for host, result in job.results.items() if result != "ok"]
        return self.run(job.spec | {"hosts": hosts, "resumes": {"name": "job", "uid": job.uid}} | changes, inputs)

    def sql(self, statement, **values):
        return self.loop.run(self.books.db.rows(statement, **values))

    async def _run(self, spec, inputs, abort_when, after_run):
        db, (_, uid) = self.books.db, await self.books.submit(inputs, **spec)
        head = await logs.head(db, uid)
        while assignment := await self.replica.claim():
            spool = RunSpool(self.spool, assignment.run, self.replica.incarnation)
            run = Run(
                assignment, self.facilities, spool, now() + 3600, Courier(self.books.link, self.replica.incarnation)
            )
            running = asyncio.create_task(run.complete())
            while abort_when and not running.done():
                if abort_when():
                    await jobs.abort(db, uid, "aborted")
                    run.stop(outcome.ended("Aborted", "Aborted", "stopped"))
                    break
                await asyncio.wait([running], timeout=0.02)
            await running
            del self.replica.held[assignment.run]
            if after_run:
                after_run({host["host"]: host["result"] for host in await logs.hosts(db, head, "")})
        view, head = await jobs.view(db, uid), await logs.head(db, uid)
        rows = {host["host"]: host for host in await logs.hosts(db, head, "")}
        events = []
        while page := await logs.page(db, head, events[-1]["number"] if events else 0, logs.Filter()):
            events += page
        told = view.phase, view.reason, view.message, view.attempts
        return Ended(spec, uid, *told, rows, events, outputs.merged(view.outputs))


def plain(folder, *arguments, env=None):
    """The oracle's exit code and output."""
    programs = Path(sys.executable).parent
    given = {"PATH": f"{programs}:{os.defpath}", "HOME": str(folder), "LC_ALL": "C.UTF-8"} | (env or {})
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run([programs / "ansible-playbook", *arguments], cwd=folder, env=given, text=True, **streams)
    return result.returncode, result.stdout


def recap_of(output):
    found = re.findall(r"^(\S+) +: (ok=\d+.*)$", output, re.MULTILINE)
    return {host: {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", text)} for host, text in found}
