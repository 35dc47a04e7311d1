"""Tests when a host counts as drifted.

A Job in check mode finds drift if it would change the host. That drift stays open until the same playbook succeeds on
the host, either for real or in a check that would change nothing.
"""

import itertools

from tests.database.test_archive import delete_job, finish_job, list_hosts
from tests.support.database import with_database
from tests.support.migrations import migrate_from_0007
from troupe_core import PLAYBOOK_FILE_ANNOTATION
from troupe_core.database import archives

URL = "https://git.example/site"


def git(path="site.yml", url=URL, directory=None, **more):
    source = {"git": {"url": url, **more}} | ({"directory": directory} if directory else {})
    return {"source": source, "playbook": {"path": path} if isinstance(path, str) else {"paths": path}}


def uploaded(path, suffix, file=None):
    """Returns the fields of a Job whose project `troupe run` has uploaded to a ConfigMap."""
    extra = {"metadata": {"annotations": {PLAYBOOK_FILE_ANNOTATION: file}}} if file else {}
    return {"source": {"configMapRef": {"name": f"troupe-project-{suffix}"}}, "playbook": {"path": path}} | extra


def inline(text, file=None, **metadata):
    extra = {"annotations": {PLAYBOOK_FILE_ANNOTATION: file}} if file else {}
    return {"playbook": {"inline": text}, "metadata": extra | metadata}


def template_metadata(name):
    return {"annotations": {"troupe.run/template": name}}


# Each case has the check that finds drift, a later Job, and whether that Job resolves the drift.
CASES = [
    (git(), git(), True),
    (git(), git(url=f"{URL}.git", ref="v2"), True),
    (git("web/site.yml"), git("./site.yml", directory="web/"), True),
    (git(), git(["base.yml", "site.yml"]), True),
    (git(["base.yml", "site.yml"]), git(), False),
    (git(), git("other.yml"), False),
    (git(), git(url=f"{URL}2"), False),
    (git(), git(directory="db"), False),
    (git(), git() | {"tags": ["web"]}, False),
    (git(), git() | {"skipTags": ["web"]}, False),
    (git(), git() | {"startAtTask": "last"}, False),
    (git() | {"tags": ["db"]}, git() | {"tags": ["web"]}, False),
    (git() | {"tags": ["web"]}, git() | {"tags": ["web"]}, True),
    (git() | {"tags": ["web"], "parameters": {"odd": "\0"}}, git(), True),
    (uploaded("site.yml", "1"), uploaded("site.yml", "2"), True),
    (uploaded("site.yml", "1"), uploaded("other.yml", "2"), False),
    (uploaded("site.yml", "1", "web/site.yml"), uploaded("site.yml", "2", "db/site.yml"), False),
    (uploaded("site.yml", "1", "web/site.yml"), uploaded("site.yml", "2", "web/base.yml, web/site.yml"), True),
    (uploaded("site.yml", "1"), uploaded("site.yml", "2", "web/site.yml"), True),
    (inline("[1]", "web/site.yml"), uploaded("site.yml", "2", "web/site.yml"), True),
    (inline("[1]", "site.yml"), inline("[2]", "site.yml"), True),
    (inline("[1]", "web/site.yml"), inline("[2]", "db/site.yml"), False),
    (inline("[1]", name="check"), inline("[1]", name="apply"), True),
    (inline("[1]"), inline("[2]"), False),
    (inline("[1]", **template_metadata("web")), inline("[2]", **template_metadata("web")), True),
    (inline("[1]", **template_metadata("web")), inline("[2]", **template_metadata("db")), False),
]


@with_database
async def test_only_a_run_of_the_same_playbook_resolves_its_drift(db_harness):
    archive, expected = await db_harness.archive(), set()
    for number, (first, later, resolves) in enumerate(CASES):
        await finish_job(db_harness, {str(number): "changed"}, check=True, **first)
        if number % 3:  # Every third check is archived only after its later Job, since the newest go first.
            await archives.archive_finished_jobs(db_harness.db)
        await finish_job(db_harness, {str(number): "ok"}, check=bool(number % 2), **later)
        expected |= set() if resolves else {str(number)}
    assert (await list_hosts(db_harness, archive, drifted=True)).keys() == expected


@with_database
async def test_drift_outlasts_failures_and_previews_and_returns_when_the_job_that_resolved_it_is_purged(db_harness):
    archive, names = await db_harness.archive(), (f"check-{number}" for number in itertools.count(1))

    async def run(result, path="site.yml", **more):
        uid = await finish_job(db_harness, {"web": result}, **git(path), **{"metadata": {"name": next(names)}} | more)
        return uid, (await list_hosts(db_harness, archive))["web"]["drift_jobs"]

    await run("changed", check=True)
    assert (await run("changed", check=True))[1] == "check-2"
    assert (await run("changed", "other.yml", check=True))[1] == "check-3 check-2"
    await run("failed")
    await run("unreachable", check=True)
    assert (await run("ok", check=True, metadata={"labels": {"troupe.run/preview": "true"}}))[1] == "check-3 check-2"
    applied, still_open = await run("changed")
    assert still_open == "check-3"
    await delete_job(db_harness, applied)
    await archives.purge(db_harness.db, "a", applied)
    assert (await list_hosts(db_harness, archive))["web"]["drift_jobs"] == "check-3 check-2"


@with_database
async def test_drift_that_schema_0007_had_closed_wrongly_is_open_after_the_migration(db_harness):
    """Schema 0007 tracked drift by host alone, so any playbook resolved it."""
    archive = await db_harness.archive()
    await finish_job(db_harness, {"a": "changed", "b": "changed"}, check=True, **inline("[1]", name="config-x7k2p"))
    await finish_job(db_harness, {"a": "ok", "b": "ok"}, check=True, **inline("[2]", name="other-b9z4q"))
    await finish_job(db_harness, {"b": "ok"}, check=True, **inline("[1]", name="config-m2v5w"))
    await archives.archive_finished_jobs(db_harness.db)
    await db_harness.db.rows("UPDATE job SET about = jsonb_set(about::jsonb, '{metadata,annotations}', '{}')")
    migrate_from_0007(db_harness.database_url)

    await archives.rearchive_namespace(db_harness.db, "a")
    assert (await list_hosts(db_harness, archive, drifted=True)).keys() == {"a"}
    await finish_job(db_harness, {"a": "changed"}, **inline("[1]", "config.yml", name="config-t6r8n"))
    assert not await list_hosts(db_harness, archive, drifted=True)
