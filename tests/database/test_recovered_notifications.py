"""Tests which successful Launches are reported as Recovered, and which of a pager's incidents they resolve.

A Launch's `scope` stands for its hosts, tags and check mode. A success recovers from an earlier failure of its Template
if both came from one CronJob, or if one of them was launched by hand and their scopes are equal.
"""

import json
from unittest import mock
from uuid import uuid4

from apprise.plugins import pagerduty

from tests.database.test_notification_queue import declare_notifier, open_destinations, queued_event_types, run_job
from tests.support.database import with_database
from tests.support.migrations import migrate_from_0007
from troupe_core.database import notifications
from troupe_operator.notifiers import payload


async def finish_launch(db_harness, phase, cron_job=None, scope=None, resumes=None):
    """Stores a Launch of the Template `t` that has ended in this phase, and returns its uid."""
    uid = str(uuid4())
    await db_harness.db.rows(
        "SELECT troupe_record_launch(:uid, 'a', :uid, :cron_job, 'salt', now(), 't', 'me')", uid=uid, cron_job=cron_job
    )
    if resumes:
        await db_harness.db.call("resume_launch", earlier=resumes, uid=uid)
    version = await db_harness.db.value("SELECT version FROM launch WHERE uid = :uid", uid=uid)
    final = {"progress": json.dumps({"phase": phase}), "final": True, "phase": phase, "about": "{}", "labels": "{}"}
    news = json.dumps({"labels": {}, "scope": scope})
    assert await db_harness.db.call("update_launch", uid=uid, version=version, news=news, **final)
    return uid


@with_database
async def test_each_failure_is_recovered_from_once_by_a_success_that_covers_it(db_harness):
    notifier = await declare_notifier(db_harness, when=["Recovered"])

    async def recovers(**launch):
        before = len(await queued_event_types(db_harness, notifier))
        await finish_launch(db_harness, "Succeeded", **launch)
        return len(await queued_event_types(db_harness, notifier)) > before

    # A manual Launch recovers from a CronJob's failure.
    await finish_launch(db_harness, "Failed", "nightly", "web")
    await finish_launch(db_harness, "Aborted", scope="web")
    assert not await recovers(scope="db") and not await recovers(cron_job="weekly", scope="web")
    assert await recovers(scope="web") and not await recovers(cron_job="nightly", scope="web")

    # A CronJob recovers from a manual failure, and from a failure of its own that came too early to have a scope.
    for failed in ({"scope": "web"}, {"cron_job": "nightly"}):
        await finish_launch(db_harness, "Abandoned", **failed)
        assert await recovers(cron_job="nightly", scope="web")

    # A Launch recovers when it succeeds after being resumed twice, each time on fewer hosts.
    second = await finish_launch(
        db_harness, "Failed", scope="web1 web2", resumes=await finish_launch(db_harness, "Failed", "nightly", "web")
    )
    assert await recovers(scope="web2", resumes=second) and not await recovers(cron_job="nightly", scope="web")

    # A resumed Launch does not recover from what has failed since. A full one recovers from a resumed one that failed.
    older, newer = (
        await finish_launch(db_harness, "Failed", scope="web"),
        await finish_launch(db_harness, "Failed", scope="web"),
    )
    assert await recovers(scope="web2", resumes=older)
    await finish_launch(db_harness, "Failed", scope="web1", resumes=newer)
    assert not await recovers(scope="web1") and await recovers(scope="web") and not await recovers(scope="web")


@with_database
async def test_a_manual_success_resolves_the_incidents_of_the_cronjobs_that_had_failed(db_harness):
    async with open_destinations(db_harness, "pagerduty://key@api") as inbox:
        with mock.patch.dict(pagerduty.PAGERDUTY_API_LOOKUP, {pagerduty.PagerDutyRegion.US: inbox.url}):
            for phase, cron_job in (("Failed", "nightly"), ("Failed", "weekly"), ("Succeeded", None)):
                await finish_launch(db_harness, phase, cron_job, "web")
            await inbox.done(inbox.is_empty)
    last = {one.json["dedup_key"]: one.json["event_action"] for one in inbox.requests}
    assert last == dict.fromkeys(("a/cronjob/nightly/web", "a/cronjob/weekly/web", "a/template/t/web"), "resolve")


@with_database
async def test_a_rerun_recovers_from_its_cron_jobs_latest_failure_once(db_harness):
    replica = await db_harness.replica()

    async def rerun(uid, phase):
        return await run_job(db_harness, replica, phase, hosts=["a"], resumes={"name": "job", "uid": uid})

    notifier = await declare_notifier(db_harness, when=["Recovered"])
    older, latest = [await run_job(db_harness, replica, "Failed", cron_job="nightly") for _ in range(2)]
    await rerun(older, "Succeeded")
    assert await queued_event_types(db_harness, notifier) == []
    await rerun(await rerun(latest, "Failed"), "Succeeded")
    (queued,) = await notifications.list_unsent(db_harness.db, notifier.uid, "it", [], 100)
    assert (await payload.load_payload(db_harness.db, queued, None)).resolves == ["a/cronjob/nightly"]
    await run_job(db_harness, replica, "Succeeded", cron_job="nightly")
    assert await queued_event_types(db_harness, notifier) == [["Recovered"]]


@with_database
async def test_an_upgrade_repeats_no_recovery_and_forgets_no_failure(db_harness):
    for phase, scope in (("Failed", None), ("Succeeded", None), ("Succeeded", "web"), ("Failed", "web")):
        await finish_launch(db_harness, phase, scope=scope)
    migrate_from_0007(db_harness.database_url)
    notifier = await declare_notifier(db_harness, when=["Recovered"])
    for scope, expected in ((None, []), ("web", [["Recovered"]])):
        await finish_launch(db_harness, "Succeeded", scope=scope)
        assert await queued_event_types(db_harness, notifier) == expected
