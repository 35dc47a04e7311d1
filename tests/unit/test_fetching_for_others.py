"""Tests both ends of `sourcesFrom`, the replica that fetches and the run that waits, without a database or git."""

import asyncio
import itertools
import os
import tempfile
from types import SimpleNamespace
from uuid import uuid4

import pytest

from troupe_core.api.states import Reason
from troupe_core.protocol import relay
from troupe_core.protocol.link import Assignment, Relayed
from troupe_core.protocol.relay import FetchAnswer, FetchProblem, FetchRequest, RelayReply
from troupe_core.runtime.errors import PermanentError, RefusedError, UnavailableError
from troupe_rte.prepare import git
from troupe_rte.prepare import relay as waiting
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.errors import SourceError
from troupe_rte.prepare.machine import Machine
from troupe_rte.prepare.workspace import Workspace
from troupe_rte.replica import fetch_requests
from troupe_rte.replica.run import SharedResources
from troupe_rte.settings import RteSettings

COMMIT = "a" * 40
PASSWORD = "correct-horse-battery"


@pytest.fixture
def machine(monkeypatch):
    async def fetch(space, url, commit):
        space.write("tree/.git/HEAD", commit)
        return space.write("tree/site.yml", "[]").parent

    monkeypatch.setattr(git, "fetch", fetch)
    monkeypatch.setattr(relay, "PART_BYTES", 64)
    for module in (waiting, fetch_requests):
        monkeypatch.setattr(module, "POLL_SECONDS", 0)
    given = {"database_url": "postgresql://db.invalid/troupe", "rte_token": "t" * 16, "encryption_secret": "s" * 16}
    # The path of pytest's own temporary folder is too long for RTE_STATE_DIR.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        made = Machine(RteSettings(**given, rte_state_dir=folder, rte_max_jobs=1))
        yield made
        os.close(made.lock)


def request_for(wanted):
    source = {"git": {"url": "https://git.invalid/site.git", "ref": COMMIT, "secretRef": {"name": "login"}}}
    spec = {"source": source, "playbook": {"path": "site.yml"}}
    inputs = {"secrets": {"login": {}}}
    fields = {"run": uuid4(), "job": uuid4(), "namespace": "team", "name": "job"}
    fields |= {"revision": None, "seconds_left": 60, "fenced": False}
    run = Assignment(**fields, spec=spec, inputs=inputs, slice=0, attempt=1, hosts=None, succeeded=[])
    run.inputs.secrets["login"]["password"] = PASSWORD.encode()
    return FetchRequest(id=uuid4(), wanted=wanted, run=run)


class Database:
    """Holds one fetch request in memory. It has no room for the first part that is offered."""

    def __init__(self, request):
        self.request, self.answer, self.parts, self.has_room = request, None, [], False
        self.is_idle, self.is_abandoned, self.is_released = asyncio.Event(), False, False

    async def relay(self, call):
        match call:
            case relay.TakeRequest():
                request, self.request = self.request, None
                if not (request or call.held):
                    self.is_idle.set()
                return RelayReply(errand=request, stop=call.held if self.is_abandoned else [])
            case relay.PutPart() if not self.has_room:
                self.has_room = True
                return RelayReply(next_part=relay.NO_ROOM)
            case relay.PutPart():
                self.parts.append(call.content)
                return RelayReply(next_part=len(self.parts))
            case relay.AnswerRequest():
                self.answer = call.answer
            case relay.ReadPart():
                return RelayReply(answer=self.answer, content=self.parts[call.number])
            case relay.ReleaseRequest():
                self.is_released = True
        return RelayReply(answer=self.answer)


def serve(machine, wanted, is_abandoned=False):
    """Lets a replica work on one request until it holds it no more, and returns the database."""
    database = Database(request_for(wanted))
    database.is_abandoned = is_abandoned

    async def run():
        resources = SharedResources(machine, None, Cache(machine.cache, 2**20, 2**20), database)
        fetcher = fetch_requests.SourceFetcher(resources, waiting.RelayClient(database, uuid4()))
        fetcher.poll_now.set()
        serving = asyncio.create_task(fetcher.serve())
        await asyncio.wait_for(database.is_idle.wait(), 60)
        serving.cancel()
        await asyncio.wait([serving])

    asyncio.run(run())
    assert not list(machine.workspaces.iterdir())
    return database


def relayed(link, commit=None, write_line=None):
    terms = Relayed(runner="team/outside", login="")
    return waiting.RelayedSource(waiting.RelayClient(link, uuid4()), uuid4(), terms, commit, write_line)


def scripted(replies):
    remaining = iter(replies)

    async def answer(_):
        if isinstance(reply := next(remaining), Exception):
            raise reply
        return reply

    return SimpleNamespace(relay=answer)


def download(machine, link, commit=COMMIT):
    return asyncio.run(relayed(link, commit).fetch_folder("source", Workspace(machine, None, machine.workspaces)))


def test_the_waiting_run_gets_the_commit_without_a_bundle(machine):
    database = serve(machine, "commit")
    assert (asyncio.run(relayed(database).fetch_commit()), database.parts) == (COMMIT, [])


def test_the_source_arrives_in_parts_although_the_database_had_no_room_at_first(machine):
    database = serve(machine, "source")
    assert (download(machine, database) / "site.yml").read_text() == "[]"
    assert database.answer.parts == len(database.parts) > 1
    assert database.is_released


def test_a_run_asks_again_when_the_database_has_lost_the_bundle(machine):
    database = serve(machine, "source")
    answered = RelayReply(answer=database.answer)
    parts = [RelayReply(answer=database.answer, content=part) for part in database.parts]
    link = scripted([answered, parts[0], RelayReply(), answered, *parts, RelayReply()])
    assert (download(machine, link) / "site.yml").read_text() == "[]"


def test_a_bundle_of_another_commit_is_refused(machine):
    with pytest.raises(SourceError, match="the bundle from 'team/outside' is of another commit"):
        download(machine, serve(machine, "source"), "b" * 40)


def test_a_source_with_too_many_parts_is_not_uploaded(machine, monkeypatch):
    monkeypatch.setattr(relay, "MAX_PARTS", 1)
    database = serve(machine, "source")
    assert (database.answer.problem.reason, database.parts) == (Reason.SOURCE_TOO_LARGE, [])


def test_asking_for_requirements_fails_when_the_project_has_none(machine):
    problem = FetchProblem(reason=Reason.SOURCE_ERROR, message="the Job has no requirements to fetch")
    assert serve(machine, "requirements").answer.problem == problem


@pytest.mark.parametrize(("kind", "reason"), [(SourceError, Reason.SOURCE_ERROR), (OSError, Reason.RTE_ERROR)])
def test_a_failed_fetch_fails_the_waiting_run_with_the_password_masked(machine, monkeypatch, kind, reason):
    async def fail(*_):
        raise kind(f"the server refused {PASSWORD}")

    monkeypatch.setattr(git, "fetch", fail)
    with pytest.raises(PermanentError, match="the server refused") as raised:
        download(machine, serve(machine, "source"))
    assert raised.value.reason == reason
    assert PASSWORD not in str(raised.value)


def test_a_request_that_no_run_waits_for_is_dropped_without_an_answer(machine):
    assert serve(machine, "source", is_abandoned=True).answer is None


def test_a_call_is_repeated_while_the_database_is_down_but_not_once_it_refuses(machine):
    link = scripted([UnavailableError(), RelayReply(answer=FetchAnswer(commit=COMMIT)), RefusedError("too old")])
    assert asyncio.run(relayed(link).fetch_commit()) == COMMIT
    with pytest.raises(SourceError, match="the database cannot pass the source on: too old"):
        asyncio.run(relayed(link).fetch_commit())


def test_a_run_says_once_what_it_waits_for_and_fails_when_no_replica_fetches(machine, monkeypatch):
    lines = []

    async def write_line(line):
        lines.append(line)

    monkeypatch.setattr(waiting, "now", itertools.count(step=2).__next__)
    with pytest.raises(SourceError, match="no replica of the Runner 'team/outside' has fetched the source in 10 min"):
        asyncio.run(relayed(scripted(itertools.repeat(RelayReply())), write_line=write_line).fetch_commit())
    assert lines == ["Waiting for a replica of the Runner 'team/outside' to fetch the source"]
