"""CronJobs. A test makes a tick due by setting the last one back, rather than by waiting for the clock."""

from datetime import UTC, datetime

import pytest

from hack.kubernetes import RefusedError
from hack.processes import until
from tests.support.plays import Gate, playbook, say, shell
from troupe_core.api.cronjob import CronJob, CronJobSpec
from troupe_core.kube.client import path
from troupe_operator.cronjobs.ticks import ticks_around

LONG_AGO = "2001-01-01T00:00:00Z"


def cron_job(stack, name, *tasks, **spec):
    template = {"spec": {"playbook": playbook(*tasks or [say("tick")])}}
    stack.create("CronJob", name, spec={"schedule": "0 0 29 2 *", "jobTemplate": template} | spec)
    return stack.wait(name, "cronjobs", observedGeneration=1)


def miss_a_tick(stack, name):
    stack.api.call(
        "PATCH", path("cronjobs", stack.namespace, name, "status"), {"status": {"lastScheduleTime": LONG_AGO}}
    )


def state(stack, name):
    return stack.status(name, "cronjobs")["conditions"][0]["reason"]


def children(stack, name):
    return [job["metadata"]["name"] for job in stack.list() if job["metadata"]["name"].startswith(f"{name}-")]


@pytest.mark.long
def test_one_job_per_tick_with_two_operators_and_across_restarts(stack, tmp_path):
    second = stack.add_operator()
    stack.start()
    second.ready()
    cron_job(stack, "leap", shell(f"echo >>{tmp_path}/ran"), successfulJobsHistoryLimit=0)
    miss_a_tick(stack, "leap")
    status = stack.wait("leap", "cronjobs", lastSuccessfulTime=bool)
    assert status["lastScheduleTime"].endswith("-02-29T00:00:00Z")
    until(lambda: not children(stack, "leap"), "the history to be trimmed")
    series = f'troupe_cronjob_last_success_timestamp_seconds{{cronjob="leap",namespace="{stack.namespace}"}}'
    succeeded = datetime.fromisoformat(status["lastSuccessfulTime"]).timestamp()
    until(lambda: sum(operator.metrics().get(series, 0) for operator in stack.operators) == succeeded, "the metric")

    for operator in stack.operators:
        operator.stop()
    miss_a_tick(stack, "leap")  # As if they had died between creating the Job and writing the status.
    stack.operator.restart()
    stack.wait("leap", "cronjobs", lastScheduleTime=status["lastScheduleTime"])
    stack.output()
    assert (tmp_path / "ran").read_text() == "\n"


@pytest.mark.parametrize("policy", ["Forbid", "Replace", "Allow"])
def test_a_tick_that_meets_an_unfinished_job(pool, tmp_path, policy):
    name, gate = policy.lower(), Gate(tmp_path)
    cron_job(pool, name, gate.task, **{"concurrencyPolicy": policy} if policy != "Forbid" else {})
    earlier = CronJob(pool.get(name, "cronjobs")).new_child({"name": f"{name}-earlier"}, None)
    pool.api.call("POST", path("jobs", pool.namespace), earlier)
    gate.reached()
    miss_a_tick(pool, name)
    if policy == "Forbid":
        until(lambda: state(pool, name) == "WaitingForJob", "the tick to wait")
        assert children(pool, name) == [f"{name}-earlier"]
        gate.open()
    gate.reached(2)
    gate.open()
    assert pool.ended(f"{name}-earlier")["phase"] == ("Aborted" if policy == "Replace" else "Succeeded")


def test_a_suspended_or_late_tick_creates_nothing(pool):
    cron_job(pool, "paused", suspend=True)
    cron_job(pool, "late", startingDeadlineSeconds=1)
    for name in ("paused", "late"):
        miss_a_tick(pool, name)
    until(lambda: state(pool, "late") == "TickMissed", "the missed tick")
    assert state(pool, "paused") == "Suspended" and children(pool, "paused") + children(pool, "late") == []


@pytest.mark.long
def test_the_clock_starts_a_job(pool):
    cron_job(pool, "minutely", schedule="* * * * *")
    pool.wait("minutely", "cronjobs", lastSuccessfulTime=bool)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"schedule": "61 * * * *"}, "InvalidSchedule"),
        ({"schedule": "* * * * * *"}, "InvalidSchedule"),
        ({"schedule": "0 0 31 2 *"}, "InvalidSchedule"),
        ({"timeZone": "Mars/Olympus"}, "InvalidTimeZone"),
        ({"timeZone": "../etc/passwd"}, "InvalidTimeZone"),
    ],
    ids=str,
)
def test_a_bad_line_or_zone_shows_in_the_status(pool, spec, reason):
    ready, stalled = cron_job(pool, f"bad-{abs(hash(str(spec)))}", **spec)["conditions"]
    assert (ready["status"], stalled["status"], ready["reason"]) == ("False", "True", reason)
    assert next(iter(spec.values())) in ready["message"]


def test_a_bad_template_is_rejected(pool):
    with pytest.raises(RefusedError, match="set exactly one of inline, path"):
        cron_job(pool, "empty", jobTemplate={"spec": {"playbook": {}}})


@pytest.mark.long
def test_someone_elses_job_under_a_ticks_name_does_not_cancel_it(pool, tmp_path):
    spec = CronJobSpec(schedule="0 0 29 2 *", jobTemplate={"spec": {"playbook": {"inline": "[]"}}})
    taken = f"squatted-{int(ticks_around(spec, datetime.now(UTC))[0].timestamp()) // 60}"
    pool.succeeded(pool.job(name=taken))
    cron_job(pool, "squatted", shell(f"echo >>{tmp_path}/ran"))
    for _ in range(2):
        miss_a_tick(pool, "squatted")
        pool.wait("squatted", "cronjobs", lastSuccessfulTime=bool, lastScheduleTime=lambda time: time != LONG_AGO)
    assert children(pool, "squatted") == [taken, f"{taken}-2"] and (tmp_path / "ran").read_text() == "\n"
