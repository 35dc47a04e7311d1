"""Drift is kept for each host and playbook, until that playbook is applied or checks clean."""

import itertools

from tests.database.test_archive import delete, ended, hosts
from tests.support.books import with_books
from tests.support.migrations import migrate_from_0007
from troupe_core import PLAYBOOK_FILE_ANNOTATION
from troupe_core.database import archives

URL = "https://git.example/site"


def git(path="site.yml", url=URL, directory=None, **more):
    source = {"git": {"url": url, **more}} | ({"directory": directory} if directory else {})
    return {"source": source, "playbook": {"path": path} if isinstance(path, str) else {"paths": path}}


def sent(path, suffix, file=None):
    notes = {"metadata": {"annotations": {PLAYBOOK_FILE_ANNOTATION: file}}} if file else {}
    return {"source": {"configMapRef": {"name": f"troupe-project-{suffix}"}}, "playbook": {"path": path}} | notes


def inline(text, file=None, **metadata):
    notes = {"annotations": {PLAYBOOK_FILE_ANNOTATION: file}} if file else {}
    return {"playbook": {"inline": text}, "metadata": notes | metadata}


def of_template(name):
    return {"annotations": {"troupe.run/template": name}}


# The check that finds drift, a later run, and whether that run ends the drift.
PAIRS = [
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
    (sent("site.yml", "1"), sent("site.yml", "2"), True),
    (sent("site.yml", "1"), sent("other.yml", "2"), False),
    (sent("site.yml", "1", "web/site.yml"), sent("site.yml", "2", "db/site.yml"), False),
    (sent("site.yml", "1", "web/site.yml"), sent("site.yml", "2", "web/base.yml, web/site.yml"), True),
    (sent("site.yml", "1"), sent("site.yml", "2", "web/site.yml"), True),
    (inline("[1]", "web/site.yml"), sent("site.yml", "2", "web/site.yml"), True),
    (inline("[1]", "site.yml"), inline("[2]", "site.yml"), True),
    (inline("[1]", "web/site.yml"), inline("[2]", "db/site.yml"), False),
    (inline("[1]", name="check"), inline("[1]", name="apply"), True),
    (inline("[1]"), inline("[2]"), False),
    (inline("[1]", **of_template("web")), inline("[2]", **of_template("web")), True),
    (inline("[1]", **of_template("web")), inline("[2]", **of_template("db")), False),
]


@with_books
async def test_only_a_run_of_the_same_playbook_ends_its_drift(books):
    archive, expected = await books.archive(), set()
    for number, (first, later, ends) in enumerate(PAIRS):
        await ended(books, {str(number): "changed"}, check=True, **first)
        if number % 3:  # The others are filed together with the later run, and so after it.
            await archives.file_ended(books.db)
        await ended(books, {str(number): "ok"}, check=bool(number % 2), **later)
        expected |= set() if ends else {str(number)}
    assert (await hosts(books, archive, drifted=True)).keys() == expected


@with_books
async def test_drift_outlasts_failures_and_previews_and_returns_when_its_ending_is_purged(books):
    archive, names = await books.archive(), (f"check-{number}" for number in itertools.count(1))

    async def run(result, path="site.yml", **more):
        uid = await ended(books, {"web": result}, **git(path), **{"metadata": {"name": next(names)}} | more)
        return uid, (await hosts(books, archive))["web"]["drift_jobs"]

    await run("changed", check=True)
    assert (await run("changed", check=True))[1] == "check-2"
    assert (await run("changed", "other.yml", check=True))[1] == "check-3 check-2"
    await run("failed")
    await run("unreachable", check=True)
    assert (await run("ok", check=True, metadata={"labels": {"troupe.run/preview": "true"}}))[1] == "check-3 check-2"
    applied, left = await run("changed")
    assert left == "check-3"
    await delete(books, applied)
    await archives.purge(books.db, "a", applied)
    assert (await hosts(books, archive))["web"]["drift_jobs"] == "check-3 check-2"


@with_books
async def test_drift_that_the_last_release_had_erased_returns_after_the_migration(books):
    archive = await books.archive()
    await ended(books, {"a": "changed", "b": "changed"}, check=True, **inline("[1]", name="config-x7k2p"))
    await ended(books, {"a": "ok", "b": "ok"}, check=True, **inline("[2]", name="other-b9z4q"))
    await ended(books, {"b": "ok"}, check=True, **inline("[1]", name="config-m2v5w"))
    await archives.file_ended(books.db)
    await books.db.rows("UPDATE job SET about = jsonb_set(about::jsonb, '{metadata,annotations}', '{}')")
    migrate_from_0007(books.database_url)

    await archives.refile(books.db, "a")
    assert (await hosts(books, archive, drifted=True)).keys() == {"a"}
    await ended(books, {"a": "changed"}, **inline("[1]", "config.yml", name="config-t6r8n"))
    assert not await hosts(books, archive, drifted=True)
