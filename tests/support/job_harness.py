"""Runs Jobs with the real database, RTE code and Ansible, driven from the test's own process.

There is no Kubernetes and no operator, which makes these tests much faster than the integration tests.
"""

import asyncio
import atexit
import contextlib
import functools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.ansible_python import ANSIBLE_PYTHON
from tests.support.database import TOKEN, URL, DatabaseHarness
from tests.support.remotes import write_files
from tests.support.stack import COLOUR, scratch
from troupe_core.database import jobs, logs
from troupe_core.protocol.inputs import Inputs
from troupe_engine.protocol import now
from troupe_operator.jobs import outputs
from troupe_rte.engine_client import Engine
from troupe_rte.output import outcome
from troupe_rte.output.spool import RunSpool, Spool
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.machine import Machine
from troupe_rte.prepare.relay import RelayClient
from troupe_rte.replica.run import Run, SharedResources
from troupe_rte.settings import RteSettings


@dataclass
class FinishedJob:
    """What the database holds of a Job once it has ended."""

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


@functools.cache
def _shared_engine(env, python):
    """Starting the engine's server takes seconds, and it keeps nothing of a run, so all test modules share one."""
    cleanup = contextlib.ExitStack()
    atexit.register(cleanup.close)
    home, _ = cleanup.enter_context(scratch())
    return Engine.as_child(dict(env), home, os.open(os.devnull, os.O_RDONLY), python=python)


class JobHarness:
    """A fresh database and one RTE replica, which claims and runs the Jobs that a test submits."""

    @classmethod
    @contextlib.contextmanager
    def open(cls, postgres_url, python=ANSIBLE_PYTHON):
        """`python` is the interpreter whose ansible-core runs the Jobs."""
        with scratch() as (folder, started), asyncio.Runner() as loop:
            harness = cls(folder, started, loop, loop.run(DatabaseHarness(postgres_url).open()), python)
            try:
                yield harness
            finally:
                loop.run(harness.db_harness.db.close())

    def __init__(self, folder, started, loop, db_harness, python=ANSIBLE_PYTHON):
        self.python = str(python)
        self.folder, self.started, self.loop, self.db_harness = folder, started, loop, db_harness
        (projects := folder / "projects").mkdir()
        self.projects = projects
        given = {
            "database_url": db_harness.database_url,
            "encryption_secret": TOKEN,
            "rte_token": TOKEN,
            "rte_url": URL,
            "rte_ansible_python": self.python,
        }
        machine = Machine(RteSettings(**given, rte_state_dir=folder / "rte", ansible_path=projects))
        engine, cache = _shared_engine(tuple(machine.env.items()), self.python), Cache(machine.cache, 2**30, 2**30)
        self.resources = SharedResources(machine, engine, cache, db_harness.link)
        self.spool = Spool(machine.spool, 2**28)
        self.replica = loop.run(db_harness.replica(slots=100))

    def project(self, name, files):
        """Writes a local project, and returns the spec that runs its site.yml on its inventory `hosts`."""
        write_files(self.projects / name, files)
        return {
            "source": {"local": {"path": name}},
            "playbook": {"path": "site.yml"},
            "inventory": {"paths": ["hosts"]},
        }

    def run(self, spec, inputs=None, abort_when=None, after_run=None):
        """Submits a Job and carries out all its runs, one at a time. `after_run` gets the hosts' results after each."""
        return self.loop.run(self._run(spec, inputs or Inputs(), abort_when, after_run))

    def rerun_failed(self, job, inputs=None, **changes):
        hosts = [host for host, result in job.results.items() if result != "ok"]
        return self.run(job.spec | {"hosts": hosts, "resumes": {"name": "job", "uid": job.uid}} | changes, inputs)

    def sql(self, statement, **values):
        return self.loop.run(self.db_harness.db.rows(statement, **values))

    async def _run(self, spec, inputs, abort_when, after_run):
        db, (_, uid) = self.db_harness.db, await self.db_harness.submit(inputs, **spec)
        head = await logs.load_head(db, uid)
        while assignment := await self.replica.claim():
            spool = RunSpool(self.spool, assignment.run, self.replica.incarnation)
            run = Run(
                assignment,
                self.resources,
                spool,
                now() + 3600,
                RelayClient(self.db_harness.link, self.replica.incarnation),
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
                after_run({host["host"]: host["result"] for host in await logs.read_hosts(db, head, "")})
        view, head = await jobs.load_view(db, uid), await logs.load_head(db, uid)
        rows = {host["host"]: host for host in await logs.read_hosts(db, head, "")}
        events = []
        while page := await logs.read_events(db, head, events[-1]["number"] if events else 0, logs.EventFilter()):
            events += page
        status = view.phase, view.reason, view.message, view.attempts
        return FinishedJob(spec, uid, *status, rows, events, outputs.merge_for_display(view.outputs))


def plain(folder, *arguments, env=None, python=ANSIBLE_PYTHON):
    """Runs plain ansible-playbook, and returns its exit code and output."""
    programs = Path(python).parent
    given = {"PATH": f"{programs}:{os.defpath}", "HOME": str(folder), "LC_ALL": "C.UTF-8"} | (env or {})
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run([programs / "ansible-playbook", *arguments], cwd=folder, env=given, text=True, **streams)
    return result.returncode, result.stdout


def recap_of(output):
    found = re.findall(r"^(\S+) +: (ok=\d+.*)$", output, re.MULTILINE)
    return {host: {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", text)} for host, text in found}
