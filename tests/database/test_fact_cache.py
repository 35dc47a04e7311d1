"""A Job's `factCache` keeps facts in the database. Where possible it is compared with Ansible's `jsonfile` cache."""

import asyncio
import base64
import json
import os
import re
import sys

import pytest

from tests.support.database import CIPHER, new_job, output, phase, with_database
from tests.support.job_harness import plain
from tests.support.marked import play
from tests.support.plays import say
from troupe_core import PREVIEW_LABEL
from troupe_core.api.job import Job
from troupe_core.database import facts, jobs
from troupe_core.protocol.facts import MAX_HOST_FACT_BYTES, HostFacts
from troupe_core.protocol.inputs import Inputs, StepRequirements
from troupe_core.protocol.link import MAX_FACT_BYTES, Event, Progress
from troupe_core.security.encryption import RunCipher

RUN_CIPHER = RunCipher(CIPHER.key_for("a"))
HOSTS = "".join(f"{name} ansible_connection=local ansible_python_interpreter={sys.executable}\n" for name in "ab")
SHOW = say("SEEN {{ inventory_hostname }} {{ release | default('-') }} {{ audited | default('-') }}")
CLEAR = {"meta": "clear_facts"}
PREVIEW = {"inputs": Inputs(step=StepRequirements(is_preview=True)), "check": True}


def set_facts(**values):
    """Returns a task that sets cacheable facts."""
    return {"set_fact": {"cacheable": True, **values}}


def seen(log):
    return sorted(re.findall(r'"SEEN (.*)"', log))


@pytest.fixture
def archive(harness):
    return harness.loop.run(harness.db_harness.archive())


class CacheComparison:
    """Runs playbooks with a factCache and with jsonfile, and asserts that they see the same facts."""

    def __init__(self, harness, playbook_runner):
        self.harness, self.playbook_runner, self.folder = harness, playbook_runner, playbook_runner.folder / "cache"
        self.name = f"cache-{abs(hash(playbook_runner.folder))}"
        self.jsonfile = {"ANSIBLE_CACHE_PLUGIN": "jsonfile", "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(self.folder)}

    def plain(self, *arguments):
        code, printed = plain(
            self.harness.projects / self.playbook_runner.folder.name, "-i", "hosts", *arguments, env=self.jsonfile
        )
        assert code == 0, printed
        return seen(printed)

    def run(self, *plays, config=""):
        files = {"hosts": HOSTS, "ansible.cfg": f"[defaults]\n{config}"}
        job = self.playbook_runner.run(*plays, files=files, factCache=self.name)
        assert (job.phase, seen(job.log)) == ("Succeeded", self.plain("site.yml")), job.log
        return seen(job.log)

    def age(self, seconds):
        """Makes the entries of both caches older."""
        self.harness.sql(
            "UPDATE fact SET at = at - make_interval(secs => :s) WHERE cache = :it", s=seconds, it=self.name
        )
        for path in self.folder.iterdir():
            os.utime(path, (path.stat().st_mtime - seconds,) * 2)


@pytest.fixture
def both(harness, playbook_runner, archive):
    return CacheComparison(harness, playbook_runner)


@pytest.mark.long
def test_facts_expire_as_in_jsonfile(both):
    hour = "fact_caching_timeout = 3600"
    both.run(play("all", set_facts(release="old")))
    both.age(3000)
    assert both.run(play("all", SHOW), play("a", set_facts(audited="done")), config=hour) == ["a old -", "b old -"]
    both.age(3000)
    assert both.run(play("all", SHOW), play("b", set_facts(audited="new")), config=hour) == ["a old done", "b - -"]
    both.age(2 * 86400)
    assert both.run(play("all", SHOW), config="fact_caching_timeout = 0") == ["a old done", "b - new"]
    assert both.run(play("all", SHOW)) == ["a - -", "b - -"]
    # A module's first result may hold nothing but the interpreter, which Troupe does not store.
    both.run(play("a", set_facts(discovered_interpreter_python="python3"), set_facts(audited="again")))
    assert both.run(play("a", SHOW)) == ["a - again"]


@pytest.mark.long
def test_a_job_sees_and_keeps_what_another_has_changed_while_it_ran(harness, playbook_runner, both, tmp_path):
    both.run(play("all", set_facts(release="old")))
    wait = f"touch {tmp_path}/waiting; until rm {tmp_path}/go; do sleep 0.1; done"
    slow = play("localhost", {"raw": wait}), play("all", SHOW, set_facts(audited="done"))
    quick = play("a", set_facts(release="new")), play("b", CLEAR)
    spec = playbook_runner.spec(*slow, files={"hosts": HOSTS, "quick.yml": json.dumps(quick)}, factCache=both.name)

    async def overlap(first, second):
        running = asyncio.ensure_future(first)
        while not ((tmp_path / "waiting").exists() or running.done()):
            await asyncio.sleep(0.05)
        (tmp_path / "waiting").unlink()
        await second
        (tmp_path / "go").touch()
        return await running

    specs = spec, spec | {"playbook": {"path": "quick.yml"}}
    ours = harness.loop.run(overlap(*(harness._run(one, Inputs(), None, None) for one in specs)))
    theirs = harness.loop.run(overlap(*(asyncio.to_thread(both.plain, one) for one in ("site.yml", "quick.yml"))))
    assert seen(ours.log) == theirs == ["a new -", "b - -"]
    assert both.run(play("all", SHOW)) == ["a new done", "b - done"]


def test_a_constructed_inventory_groups_by_cached_facts(playbook_runner, archive):
    files = {"hosts": HOSTS, "groups.yml": "plugin: constructed\nkeyed_groups: [{key: release, prefix: release}]\n"}
    spec = {"files": files, "factCache": "grouped", "inventory": {"paths": ["hosts", "groups.yml"]}}
    playbook_runner.run(play("a", set_facts(release="old")), **spec)
    assert seen(playbook_runner.run(play("release_old", SHOW), **spec).log) == ["a old -"]


def test_a_rerun_does_not_store_again_the_facts_that_it_replays(harness, playbook_runner, archive):
    spec = {"files": {"hosts": HOSTS}, "factCache": "replayed"}
    fail = {"fail": {}, "when": "inventory_hostname == 'b' and fixed is undefined"}
    plays = play("all", set_facts(release="old"), fail)
    failed = playbook_runner.run(plays, **spec)
    playbook_runner.run(play("a", set_facts(release="new")), **spec)
    playbook_runner.spec(plays, **spec)
    assert harness.rerun_failed(failed, vars={"fixed": 1}).phase == "Succeeded"
    assert seen(playbook_runner.run(play("all", SHOW), **spec).log) == ["a new -", "b old -"]


INVENTORY_PLUGIN = '''
DOCUMENTATION = """
name: cached
extends_documentation_fragment: [inventory_cache]
options: {plugin: {description: its name}}
"""
from ansible.plugins.inventory import BaseInventoryPlugin, Cacheable
class InventoryModule(BaseInventoryPlugin, Cacheable):
    NAME = "cached"
    def parse(self, inventory, loader, path, cache=True):
        super().parse(inventory, loader, path)
        self._read_config_data(path)
        self._cache["listing"] = {"read": True}
'''


@pytest.mark.parametrize("fact_cache", [{}, {"factCache": "previewed"}], ids=["jsonfile", "factCache"])
def test_a_preview_reads_the_caches_and_its_own_facts_and_stores_nothing(
    playbook_runner, archive, tmp_path, fact_cache
):
    folder = tmp_path / "cache"
    config = (
        f"[defaults]\nfact_caching = {'memory' if fact_cache else 'jsonfile'}\nfact_caching_connection = {folder}\n"
    )
    files = {"hosts": HOSTS, "ansible.cfg": config, "inventory_plugins/cached.py": INVENTORY_PLUGIN}
    files["more.yml"] = f"plugin: cached\ncache: true\ncache_plugin: jsonfile\ncache_connection: {folder}\n"
    spec = {"files": files, **fact_cache}
    playbook_runner.run(play("all", set_facts(release="old")), **spec)

    own = say("SEEN own {{ ansible_facts.audited | default('-') }} {{ ansible_facts.release | default('-') }}")
    plays = play("all", SHOW), play("a", set_facts(audited="done"), own), play("b", CLEAR, own)
    dynamic = spec | {"inventory": {"paths": ["hosts", "more.yml"]}}
    assert seen(playbook_runner.run(*plays, **dynamic, **PREVIEW).log) == [
        "a old -",
        "b old -",
        "own - -",
        "own done old",
    ]
    assert not [*folder.glob("*listing")]
    assert seen(playbook_runner.run(play("all", SHOW), **dynamic).log) == ["a old -", "b old -"] and [
        *folder.glob("*listing")
    ]


def update(host, cleared=False, **values):
    """Returns the event with which a run reports a host's new facts, or that they were cleared."""
    sealed = None if cleared else RUN_CIPHER.encrypt(HostFacts(host, values).encode())
    return Event(kind="progress", at=0, progress=Progress(facts={host: sealed}))


async def start(db_harness, replica, labels=None, **spec):
    """Submits and claims a Job that uses the cache "fleet"."""
    job = new_job(factCache="fleet", **spec)
    job = Job(job.body | {"metadata": job.body["metadata"] | {"labels": labels or {}}})
    await jobs.submit(
        db_harness.db, CIPHER, await jobs.ensure_row(db_harness.db, job), job, db_harness.runner, Inputs()
    )
    return await replica.claim()


async def cached(db_harness, replica):
    """Returns the facts that a new Job gets from the cache."""
    await replica.finish(run := await start(db_harness, replica))
    return {one.host: one.facts for one in (HostFacts.decode(RUN_CIPHER.decrypt(text, 2**30)) for text in run.facts)}


@with_database
async def test_concurrent_jobs_lose_no_fact_and_a_repeated_batch_undoes_nothing(db_harness):
    archive, replica = await db_harness.archive(), await db_harness.replica(slots=10)
    stored_by_the_last_release = RUN_CIPHER.encrypt(b'[]\n{"host": "a", "facts": {"old": 1}}')
    await db_harness.db.rows(
        "INSERT INTO fact (archive, cache, host, sealed) VALUES (:archive, 'fleet', 'a', decode(:it, 'base64'))",
        archive=archive,
        it=stored_by_the_last_release,
    )
    runs = [await start(db_harness, replica) for _ in range(4)]
    batches = [[update("a", **{f"fact{number}": number})] for number in range(4)]
    await asyncio.gather(*(replica.append(run, 1, batch) for run, batch in zip(runs, batches, strict=True)))
    await replica.append(runs[1], 2, [update("a", fact0="newer")])
    await replica.append(runs[0], 1, batches[0])
    assert await cached(db_harness, replica) == {"a": {"old": 1, "fact0": "newer", "fact1": 1, "fact2": 2, "fact3": 3}}


@with_database
async def test_the_database_stores_no_facts_from_a_preview_or_a_host_listing(db_harness):
    await db_harness.archive()
    replica = await db_harness.replica(slots=10)
    await replica.append(await start(db_harness, replica), 1, [update("a", kept=1)])
    for kind in ({"labels": {PREVIEW_LABEL: "true"}, "check": True}, {"listHosts": True}):
        await replica.append(
            await start(db_harness, replica, **kind), 1, [update("a", cleared=True), update("b", new=1)]
        )
    assert await cached(db_harness, replica) == {"a": {"kept": 1}}


@with_database
async def test_a_job_that_overfills_a_cache_fails_and_the_cache_can_still_be_read_and_cleared(db_harness):
    archive, replica = await db_harness.archive(), await db_harness.replica(slots=10)
    noise = base64.b64encode(os.urandom(int(MAX_FACT_BYTES * 0.3))).decode()
    for events in ([update(host, blob=noise) for host in "abcd"], [update("huge", blob="x" * MAX_HOST_FACT_BYTES)]):
        await replica.append(run := await start(db_harness, replica), 1, events)
        await replica.finish(run, events=len(events))
        assert await phase(db_harness, run.job) == ("Failed", "InputTooLarge")
        assert "has no room" in await output(db_harness, run.job)

    first = min(await cached(db_harness, replica))
    await replica.append(
        run := await start(db_harness, replica), 1, [update(first, cleared=True), update("e", small=1)]
    )
    await replica.finish(run, events=2)
    assert (await phase(db_harness, run.job))[0] == "Succeeded"
    assert first not in (left := await cached(db_harness, replica)) and "e" in left
    assert (
        await facts.clear_cache(db_harness.db, archive, "fleet") == len(left)
        and await cached(db_harness, replica) == {}
    )
