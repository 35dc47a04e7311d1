"""Which successful Launches are reported as Recovered, and which of a pager's incidents they resolve."""

import json
from unittest import mock
from uuid import uuid4

from apprise.plugins import pagerduty

from tests.database.test_notices import notifier, outlets, told
from tests.support.books import with_books
from tests.support.migrations import migrate_from_0007


async def end(books, phase, cron_job=None, scope=None, resumes=None):
    uid = str(uuid4())
    await books.db.rows(
        "SELECT troupe_record_launch(:uid, 'a', :uid, :cron_job, 'salt', now(), 't', 'me')", uid=uid, cron_job=cron_job
    )
    if resumes:
        await books.db.call("resume_launch", earlier=resumes, uid=uid)
    version = await books.db.value("SELECT version FROM launch WHERE uid = :uid", uid=uid)
    ending = {"progress": json.dumps({"phase": phase}), "final": True, "phase": phase, "about": "{}", "labels": "{}"}
    news = json.dumps({"labels": {}, "scope": scope})
    assert await books.db.call("move_launch", uid=uid, version=version, news=news, **ending)
    return uid


@with_books
async def test_each_failure_is_recovered_from_once_by_a_success_that_covers_it(books):
    listener = await notifier(books, when=["Recovered"])

    async def recovers(**launch):
        before = len(await told(books, listener))
        await end(books, "Succeeded", **launch)
        return len(await told(books, listener)) > before

    # By hand, for a CronJob.
    await end(books, "Failed", "nightly", "web")
    await end(books, "Aborted", scope="web")
    assert not await recovers(scope="db") and not await recovers(cron_job="weekly", scope="web")
    assert await recovers(scope="web") and not await recovers(cron_job="nightly", scope="web")

    # By a CronJob, for a manual Launch, and for its own that never got as far as having hosts.
    for failed in ({"scope": "web"}, {"cron_job": "nightly"}):
        await end(books, "Abandoned", **failed)
        assert await recovers(cron_job="nightly", scope="web")

    # By a resume of a resume, each on fewer hosts.
    second = await end(books, "Failed", scope="web1 web2", resumes=await end(books, "Failed", "nightly", "web"))
    assert await recovers(scope="web2", resumes=second) and not await recovers(cron_job="nightly", scope="web")

    # A resume does not cover what has failed since, and a whole run covers a failed resume.
    older, newer = await end(books, "Failed", scope="web"), await end(books, "Failed", scope="web")
    assert await recovers(scope="web2", resumes=older)
    await end(books, "Failed", scope="web1", resumes=newer)
    assert not await recovers(scope="web1") and await recovers(scope="web") and not await recovers(scope="web")


@with_books
async def test_a_manual_success_resolves_the_incidents_of_the_cronjobs_that_had_failed(books):
    async with outlets(books, "pagerduty://key@api") as inbox:
        with mock.patch.dict(pagerduty.PAGERDUTY_API_LOOKUP, {pagerduty.PagerDutyRegion.US: inbox.url}):
            for phase, cron_job in (("Failed", "nightly"), ("Failed", "weekly"), ("Succeeded", None)):
                await end(books, phase, cron_job, "web")
            await inbox.done(inbox.is_empty)
    last = {one.json["dedup_key"]: one.json["event_action"] for one in inbox.requests}
    assert last == dict.fromkeys(("a/cronjob/nightly/web", "a/cronjob/weekly/web", "a/template/t/web"), "resolve")


@with_books
async def test_an_upgrade_repeats_no_recovery_and_forgets_no_failure(books):
    for phase, scope in (("Failed", None), ("Succeeded", None), ("Succeeded", "web"), ("Failed", "web")):
        await end(books, phase, scope=scope)
    migrate_from_0007(books.database_url)
    listener = await notifier(books, when=["Recovered"])
    for scope, heard in ((None, []), ("web", [["Recovered"]])):
        await end(books, "Succeeded", scope=scope)
        assert await told(books, listener) == heard
