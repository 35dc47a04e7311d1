"""Tests what job-policy.yaml refuses: a forged link to a CronJob, and an object with no room left for its status."""

import json
import re
from datetime import UTC, datetime

import pytest

from tests.support.launching import RBAC, Team, refusal
from tests.support.plays import playbook, say
from tests.support.stack import Stack
from troupe_core import ABORTED_BY, CRON_LABEL
from troupe_core.api.cronjob import CronJob
from troupe_core.kube.client import path
from troupe_core.schedules.parsing import parse_schedule

ETCD_BYTES = 1536 * 1024
HELLO = {"playbook": playbook(say("hello"))}


@pytest.fixture(scope="module")
def admin(servers):
    with Stack.open(servers) as opened:
        yield Team(opened, opened.user_env)


def person_with(admin, name, *more_rules):
    rules = [{"resources": ["jobs"], "verbs": ["get", "create", "patch"]}, *more_rules]
    admin.create("Role", name, f"{RBAC}/v1", rules=[rule | {"apiGroups": ["troupe.run"]} for rule in rules])
    return admin.bind(name, name, "Role").await_right("create", "jobs")


def test_only_someone_who_may_patch_a_cronjob_adds_to_its_jobs(admin):
    nightly, other = (
        CronJob(admin.create("CronJob", name, spec={"schedule": "@yearly", "jobTemplate": {"spec": HELLO}}))
        for name in ("nightly", "other")
    )
    pipeline = person_with(admin, "pipeline")
    keeper = person_with(admin, "keeper", {"resources": ["cronjobs"], "resourceNames": ["nightly"], "verbs": ["patch"]})
    owner, label = {"ownerReferences": [nightly.as_owner()]}, {"labels": {CRON_LABEL: "nightly"}}
    plain = pipeline.job(name="plain")
    for link in (owner, label, owner | label):
        assert "right to patch that CronJob" in refusal(pipeline.job, metadata=link)
        assert "right to patch that CronJob" in refusal(pipeline.patch, plain, metadata=link)
    for link in ({"labels": {CRON_LABEL: "other"}}, label | {"ownerReferences": [other.as_owner()]}):
        assert "right to patch that CronJob" in refusal(keeper.job, metadata=link)

    triggered = keeper.job(name="triggered", metadata=owner | label)
    pipeline.patch(triggered, metadata={"labels": {"seen": "yes"}})
    pipeline.patch(triggered, abort=True)
    pipeline.job(name="in-a-batch", metadata={"ownerReferences": [nightly.as_owner() | {"apiVersion": "batch/v1"}]})


@pytest.mark.long
@pytest.mark.parametrize("plural", ["jobs", "launches"])
def test_a_users_object_with_the_name_of_a_scheduled_run_does_not_replace_that_run(team, plural):
    runs = (
        {"jobTemplate": {"spec": HELLO}} if plural == "jobs" else {"launch": {"templateRef": {"name": team.template()}}}
    )
    schedule = {"schedule": "0 0 29 2 *", "concurrencyPolicy": "Allow"}
    cron_job = CronJob(team.create("CronJob", plural, spec=schedule | runs))
    due = parse_schedule(cron_job.spec.schedule, None, "UTC").last_until(datetime.now(UTC))
    name = f"{plural}-{int(due.timestamp()) // 60}"
    team.api.call("POST", path(plural, team.namespace), cron_job.new_child({"name": name}, team.name))
    team.wait(name, plural, phase="Succeeded")
    if plural == "jobs":  # The operator looks up unfinished Jobs in another way than finished ones.
        waiting = cron_job.new_child({"name": f"{name}-9"}, None)
        team.api.call("POST", path(plural, team.namespace), waiting | {"spec": HELLO | {"suspend": True}})

    missed = {"status": {"lastScheduleTime": "2001-01-01T00:00:00Z"}}
    team.api.call("PATCH", path("cronjobs", team.namespace, plural, "status"), missed)
    team.wait(plural, "cronjobs", lastScheduleTime=lambda moment: moment > "2002")
    assert cron_job.actor in json.dumps(team.get(f"{name}-2", plural))


def stored_bytes(value):
    """Returns the size of a value as Go writes JSON, which escapes a few more characters than Python does."""
    return len(
        re.sub("[<>&\u2028\u2029]", "escape", json.dumps(value, separators=(",", ":"), ensure_ascii=False)).encode()
    )


def of_size(size, filler="<", **spec):
    """Returns a Job's spec, padded to this many bytes in etcd.

    A `<` is stored as six bytes, so the request is small.
    """
    spec = HELLO | spec | {"vars": spec.get("vars", {}) | {"padding": ""}}
    spec["vars"]["padding"] = filler * ((size - stored_bytes(spec)) // (stored_bytes(filler) - 2))
    return spec


def test_a_job_with_no_room_for_a_status_is_refused(admin):
    message = refusal(admin.job, **of_size(ETCD_BYTES - 700))
    assert "this Job is too large: etcd must have room for its status" in message


@pytest.mark.long
@pytest.mark.parametrize(
    "spec",
    [
        {"playbook": {"inline": ('- "a", \\x01 \\\\"\t\n' * 3000)}},
        {"varsYaml": "<&>\u2028\x01\x1b\a\x7f\u200d\u00e9\u65e5\U0001f600" * 3000},
        {"hosts": [f"h{number}" for number in range(3000)]},
        {"vars": {"a": [{"b": None, "c": [True, 12, 1.125, 0.12345678901234566]}] * 3000}},
    ],
    ids=["quotes and backslashes", "escapes", "a long list", "numbers"],
)
def test_the_size_is_that_of_the_json_in_etcd(admin, spec):
    counted = re.search(r"it takes about (\d+)", refusal(admin.job, **of_size(ETCD_BYTES, **spec)))
    assert 0 < int(counted[1]) - ETCD_BYTES < 1000


@pytest.mark.long
def test_metadata_counts_and_so_do_later_changes_and_other_kinds(admin):
    spec, annotations = of_size(ETCD_BYTES - 200_000), {"annotations": {"note": "&" * 33_000}}
    assert "this Job is too large" in refusal(admin.job, metadata=annotations, **spec)
    assert "this Job is too large" in refusal(admin.patch, admin.job(**spec), metadata=annotations)
    assert "this Template is too large" in refusal(admin.template, job=of_size(ETCD_BYTES - 1000))


@pytest.mark.endurance
def test_a_job_of_the_largest_size_shows_its_status_and_can_be_aborted(pool):
    """The Job has many variables, so that its managedFields are larger than the room that is left."""
    assert "this Job is too large" in refusal(pool.job, **of_size(ETCD_BYTES - 8000, "x"))
    spec = of_size(ETCD_BYTES - 9500, "x", suspend=True, vars={f"variable_{number}": 1 for number in range(900)})
    pool.wait(name := pool.job(name="n" * 253, **spec), reason="Suspended")
    abort = {"metadata": {"annotations": {ABORTED_BY: "u" * 512}}, "spec": {"abort": True}}
    pool.api.call("PATCH", path("jobs", pool.namespace, name), abort)
    status = pool.wait(name, phase="Aborted")
    assert status["conditions"] and "truncated" not in status
