"""Tests CronJobs against a real API server. Most tests call the reconciler directly, and the slow ones run an operator.

To avoid waiting for the clock, a CronJob here is scheduled for 29 February. A test makes the latest such day due by
moving `status.lastScheduleTime` far into the past.
"""

import asyncio
from datetime import UTC, datetime

import pytest

from hack.kubernetes import RefusedError
from hack.processes import until
from tests.support.operator_context import operator_context
from tests.support.plays import playbook, say, shell
from tests.support.stack import Stack
from troupe_core.api.cronjob import CronJob
from troupe_core.database.connection import Database
from troupe_core.database.migrate import migrate
from troupe_core.kube.client import Kube, path
from troupe_core.schedules.parsing import parse_schedule
from troupe_operator.cronjobs.controller import CronJobController

LONG_AGO = "2001-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def cluster(servers):
    """A namespace and a migrated database, with no operator."""

    async def prepare(url):
        await migrate(db := Database(url, connections=1))
        await db.close()

    with Stack.open(servers) as opened:
        asyncio.run(prepare(opened.database_url))
        yield opened


def reconcile(stack, name):
    """Reconciles the CronJob once, and returns its status."""

    async def run():
        db, kube = Database(stack.database_url, connections=1), await Kube.connect(str(stack.kubeconfig))
        await CronJobController(operator_context(db=db, kube=kube), lambda _: False).reconcile(
            f"{stack.namespace}/{name}"
        )
        await kube.close()
        await db.close()

    asyncio.run(run())
    return stack.status(name, "cronjobs")


def create_cron_job(stack, name, *tasks, **spec):
    template = {"spec": {"playbook": playbook(*tasks or [say("hello")])}}
    return CronJob(stack.create("CronJob", name, spec={"schedule": "0 0 29 2 *", "jobTemplate": template} | spec))


def start_cron_job(stack, name, *tasks, **spec):
    """Creates a CronJob, and waits until the stack's operator has seen it."""
    create_cron_job(stack, name, *tasks, **spec)
    stack.wait(name, "cronjobs", observedGeneration=1)


def make_due(stack, name):
    stack.api.call(
        "PATCH", path("cronjobs", stack.namespace, name, "status"), {"status": {"lastScheduleTime": LONG_AGO}}
    )


def reason_of(status):
    return status["conditions"][0]["reason"]


def children(stack, name):
    return [job["metadata"]["name"] for job in stack.list() if job["metadata"]["name"].startswith(f"{name}-")]


@pytest.mark.long
def test_one_job_per_tick_is_created_with_two_operators_and_across_restarts(stack, tmp_path):
    second = stack.add_operator()
    stack.start()
    second.ready()
    start_cron_job(stack, "leap", shell(f"echo >>{tmp_path}/ran"), successfulJobsHistoryLimit=0)
    make_due(stack, "leap")
    status = stack.wait("leap", "cronjobs", lastSuccessfulTime=bool)
    assert status["lastScheduleTime"].endswith("-02-29T00:00:00Z")
    until(lambda: not children(stack, "leap"), "the history to be trimmed")
    series = f'troupe_cronjob_last_success_timestamp_seconds{{cronjob="leap",namespace="{stack.namespace}"}}'
    succeeded = datetime.fromisoformat(status["lastSuccessfulTime"]).timestamp()
    until(lambda: sum(operator.metrics().get(series, 0) for operator in stack.operators) == succeeded, "the metric")

    for operator in stack.operators:
        operator.stop()
    # This is the state after an operator has died between creating the Job and writing the status.
    make_due(stack, "leap")
    stack.operator.restart()
    stack.wait("leap", "cronjobs", lastScheduleTime=status["lastScheduleTime"])
    stack.output()
    assert (tmp_path / "ran").read_text() == "\n"


def make_due_beside_an_unfinished_job(cluster, name, **spec):
    """Returns the name of that Job."""
    earlier = create_cron_job(cluster, name, **spec).new_child({"name": f"{name}-earlier"}, None)
    cluster.api.call("POST", path("jobs", cluster.namespace), earlier)
    make_due(cluster, name)
    return f"{name}-earlier"


@pytest.mark.parametrize(("name", "spec"), [("forbid", {}), ("replace", {"concurrencyPolicy": "Replace"})])
def test_a_due_job_waits_until_the_earlier_one_ends_and_only_replace_aborts_that(cluster, name, spec):
    earlier = make_due_beside_an_unfinished_job(cluster, name, **spec)
    assert reason_of(reconcile(cluster, name)) == "WaitingForJob" and children(cluster, name) == [earlier]
    assert cluster.get(earlier)["spec"]["abort"] == (name == "replace")
    cluster.api.call("PATCH", path("jobs", cluster.namespace, earlier, "status"), {"status": {"phase": "Aborted"}})
    assert reason_of(reconcile(cluster, name)) == "Scheduled" and len(children(cluster, name)) == 2


def test_with_allow_a_due_job_starts_beside_an_unfinished_one(cluster):
    earlier = make_due_beside_an_unfinished_job(cluster, "allow", concurrencyPolicy="Allow")
    reconcile(cluster, "allow")
    assert len(children(cluster, "allow")) == 2 and not cluster.get(earlier)["spec"]["abort"]


@pytest.mark.parametrize(
    ("name", "spec", "reason"),
    [("paused", {"suspend": True}, "Suspended"), ("late", {"startingDeadlineSeconds": 1}, "TickMissed")],
)
def test_no_job_is_created_while_suspended_or_after_the_starting_deadline(cluster, name, spec, reason):
    create_cron_job(cluster, name, **spec)
    make_due(cluster, name)
    assert reason_of(reconcile(cluster, name)) == reason and children(cluster, name) == []


def test_the_last_time_of_an_rrule_gets_its_job_and_then_the_schedule_has_ended(cluster):
    # The latest time must be recent, since a search goes back only some years.
    year = datetime.now(UTC).year - 1
    rule = f"DTSTART;TZID=Asia/Tokyo:{year}0105T090000\r\nRRULE:FREQ=WEEKLY;INTERVAL=2;COUNT=2\r\n"
    create_cron_job(cluster, "ending", schedule=None, rrule=rule)
    assert reason_of(reconcile(cluster, "ending")) == "ScheduleEnded" and children(cluster, "ending") == []
    make_due(cluster, "ending")
    status = reconcile(cluster, "ending")
    assert [(one["type"], one["status"], one["reason"]) for one in status["conditions"]] == [
        ("Ready", "True", "ScheduleEnded")
    ]
    assert (status["lastScheduleTime"], status["timeZone"]) == (f"{year}-01-19T00:00:00Z", "Asia/Tokyo")
    assert "nextScheduleTime" not in status and len(children(cluster, "ending")) == 1
    with pytest.raises(RefusedError, match="set exactly one of schedule, rrule"):
        create_cron_job(cluster, "both", rrule=rule)


@pytest.mark.parametrize("policy", ["Allow", "Forbid"])
def test_a_job_that_a_window_holds_stands_for_the_scheduled_times_that_pass_meanwhile(cluster, policy):
    cron_job = create_cron_job(cluster, name := f"held-{policy.lower()}", concurrencyPolicy=policy)
    held = cron_job.new_child({"name": f"{name}-earlier"}, cron_job.actor)
    cluster.api.call("POST", path("jobs", cluster.namespace), held)
    status_path = path("jobs", cluster.namespace, f"{name}-earlier", "status")
    cluster.api.call("PATCH", status_path, {"status": {"phase": "Pending", "reason": "OutsideWindow"}})
    make_due(cluster, name)
    (ready,) = reconcile(cluster, name)["conditions"]
    assert (ready["status"], ready["reason"]) == ("True", "OutsideWindow")
    cluster.api.call("PATCH", status_path, {"status": {"phase": "Succeeded", "reason": None}})
    assert reason_of(reconcile(cluster, name)) == "Scheduled" and children(cluster, name) == [f"{name}-earlier"]


def test_a_hold_that_ended_before_a_scheduled_time_does_not_stand_for_that_time(cluster):
    cron_job = create_cron_job(cluster, "released", concurrencyPolicy="Allow")
    earlier = cron_job.new_child({"name": "released-earlier"}, cron_job.actor)
    cluster.api.call("POST", path("jobs", cluster.namespace), earlier)
    # This is the status of a Job that an RTE has run while no operator was there to record it.
    status = {"phase": "Pending", "reason": "OutsideWindow", "hold": {"window": "freeze", "until": LONG_AGO}}
    cluster.api.call("PATCH", path("jobs", cluster.namespace, "released-earlier", "status"), {"status": status})
    make_due(cluster, "released")
    assert reason_of(reconcile(cluster, "released")) == "Scheduled" and len(children(cluster, "released")) == 2


@pytest.mark.long
def test_a_job_starts_when_its_scheduled_time_really_comes(pool):
    start_cron_job(pool, "minutely", schedule="* * * * *")
    pool.wait("minutely", "cronjobs", lastSuccessfulTime=bool)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"schedule": "61 * * * *"}, "InvalidSchedule"),
        ({"schedule": "* * * * * *"}, "InvalidSchedule"),
        ({"schedule": "0 0 31 2 *"}, "InvalidSchedule"),
        ({"rrule": "SECONDLY", "schedule": None}, "InvalidSchedule"),
        ({"timeZone": "Mars/Olympus"}, "InvalidTimeZone"),
        ({"timeZone": "../etc/passwd"}, "InvalidTimeZone"),
    ],
    ids=str,
)
def test_a_bad_schedule_or_time_zone_shows_in_the_status(cluster, spec, reason):
    name = create_cron_job(cluster, f"bad-{abs(hash(str(spec)))}", **spec).name
    ready, stalled = reconcile(cluster, name)["conditions"]
    assert (ready["status"], stalled["status"], ready["reason"]) == ("False", "True", reason)
    assert next(iter(spec.values())) in ready["message"]


def test_the_api_server_refuses_a_job_template_without_a_playbook(cluster):
    with pytest.raises(RefusedError, match="set exactly one of inline, path"):
        create_cron_job(cluster, "empty", jobTemplate={"spec": {"playbook": {}}})


@pytest.mark.long
def test_a_scheduled_job_gets_another_name_if_someone_elses_job_has_its_own(pool, tmp_path):
    due = parse_schedule("0 0 29 2 *", None, "UTC").last_until(datetime.now(UTC))
    taken = f"squatted-{int(due.timestamp()) // 60}"
    pool.succeeded(pool.job(name=taken))
    start_cron_job(pool, "squatted", shell(f"echo >>{tmp_path}/ran"))
    for _ in range(2):
        make_due(pool, "squatted")
        pool.wait("squatted", "cronjobs", lastSuccessfulTime=bool, lastScheduleTime=lambda time: time != LONG_AGO)
    assert children(pool, "squatted") == [taken, f"{taken}-2"] and (tmp_path / "ran").read_text() == "\n"
