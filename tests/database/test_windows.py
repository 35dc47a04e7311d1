"""The database holds jobs until their start time and outside their windows, with or without an operator."""

import base64
import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from tests.support.database import CIPHER, LOG, new_job, with_database
from tests.support.operator_context import operator_context
from tests.support.windows import OPEN, store_windows, window_spec
from troupe_core import USE_LABEL
from troupe_core.api.holds import inherit_labels
from troupe_core.api.maintenance_window import MaintenanceWindowSpec
from troupe_core.api.states import Reason
from troupe_core.database import jobs, windows
from troupe_core.protocol.inputs import Inputs, StepRequirements
from troupe_core.schedules.windows import find_hold
from troupe_operator.jobs.credentials import HeldCredentials
from troupe_operator.jobs.status import build_status_from_row

PRODUCTION = {"env": "production"}
FREEZE = window_spec("Deny", OPEN, **PRODUCTION)
DAY = timedelta(days=1)
JOB_TIMES = "wake_at", "not_after", "paused_since", "slot_wait_since", "started_at", "start_at", "start_deadline"


def in_days(days):
    return (datetime.now(UTC) + days * DAY).strftime("%Y-%m-%dT%H:%M:00Z")


def days(first, last):
    return {"start": in_days(first), "end": in_days(last)}


async def pass_days(db_harness, count):
    """Moves every stored time back, as if that long had passed with no operator running."""
    moved = ", ".join(f"{column} = {column} - :time" for column in JOB_TIMES)
    await db_harness.db.rows(f"UPDATE job SET {moved}", time=count * DAY)
    ranges = "SELECT range_agg(tstzrange(lower(one) - :time, upper(one) - :time)) FROM unnest(times) AS one"
    await db_harness.db.rows(f"UPDATE maintenance_window SET times = ({ranges})", time=count * DAY)


async def apply(db_harness, **specs):
    await store_windows(db_harness.db, **specs)
    await db_harness.advance_due_jobs()


async def status(db_harness, uid):
    return build_status_from_row(await jobs.load_view(db_harness.db, uid), LOG)


async def state(db_harness, uid):
    return (found := await status(db_harness, uid)).phase, found.reason


async def claim_all(replica):
    claimed = set()
    while run := await replica.claim():
        claimed.add(str(run.job))
    return claimed


@with_database
async def test_a_window_holds_only_what_it_covers_until_it_opens(db_harness):
    night = window_spec("Allow", days(1, 2) | {"timeZone": "Asia/Tokyo"}, **PRODUCTION)
    await apply(db_harness, night=night)
    _, held = await db_harness.submit(labels=PRODUCTION, locks=["web"])
    step = StepRequirements(label_sources=[PRODUCTION, {"env": "staging"}])
    _, held_step = await db_harness.submit(Inputs(step=step))
    exempt = [{"check": True}, {"listHosts": True}, {"overrideWindows": True, "locks": ["web"]}]
    exempt += [{"inputs": Inputs(step=step.model_copy(update={"follows_failure": True}))}]
    free = {(await db_harness.submit(labels=PRODUCTION, **spec))[1] for spec in exempt}
    free.add((await db_harness.submit(labels={"env": "staging"}))[1])
    replica = await db_harness.replica(slots=0)
    assert await claim_all(replica) == free
    for run in list(replica.held.values()):
        await replica.finish(run)

    shown = await status(db_harness, held)
    assert (shown.phase, shown.reason) == ("Pending", "OutsideWindow")
    assert shown.hold.wire() == {"window": "night", "type": "Allow", "until": night["start"], "timeZone": "Asia/Tokyo"}
    assert "'night' (Allow) until" in shown.message and shown.message.endswith("JST (UTC+09:00)")
    (count,) = await windows.count_held(db_harness.db)
    assert (count.window, count.jobs, count.earliest) == ("night", 2, shown.hold.until)
    assert 86_000 < (await db_harness.tick()).seconds_until_due <= 86_400

    await pass_days(db_harness, 1)
    await db_harness.advance_due_jobs()
    assert (await status(db_harness, held)).hold is None
    assert await claim_all(replica) == {held, held_step}


@with_database
async def test_a_claim_obeys_a_new_window_and_a_new_label_before_any_job_is_advanced(db_harness):
    _, labelled = await db_harness.submit(labels=PRODUCTION)
    plain = new_job()
    await jobs.submit(
        db_harness.db, CIPHER, await jobs.ensure_row(db_harness.db, plain), plain, db_harness.runner, Inputs()
    )
    await store_windows(db_harness.db, freeze=FREEZE)
    plain.metadata.labels = PRODUCTION
    await jobs.ensure_row(db_harness.db, plain)
    replica = await db_harness.replica()
    assert await replica.claim() is None

    await db_harness.advance_due_jobs()
    assert await state(db_harness, labelled) == await state(db_harness, plain.uid) == ("Pending", "OutsideWindow")
    await db_harness.db.rows("UPDATE job SET labels = '{}', wake_at = now()")
    await db_harness.advance_due_jobs()
    assert await claim_all(replica) == {plain.uid}
    await apply(db_harness)
    assert await claim_all(replica) == {labelled}


@with_database
async def test_after_the_closing_no_slice_or_retry_starts_and_no_clock_runs_even_without_an_operator(db_harness):
    await apply(db_harness, today=window_spec("Allow", days(-1, 1)), later=window_spec("Allow", days(10, 20)))
    replica, limit = await db_harness.replica(slots=0), {"timeoutSeconds": 2 * 86400}
    _, sliced = await db_harness.submit(slices={"size": 2}, **limit)
    await replica.finish(await replica.claim())
    await replica.finish(await replica.claim())
    _, retried = await db_harness.submit(retry={"maxRetries": 1, "backoffSeconds": 0}, priority=1, **limit)
    await replica.finish(await replica.claim(), "Failed")
    _, running = await db_harness.submit(priority=2)
    last_run = await replica.claim()
    _, queued = await db_harness.submit()

    await pass_days(db_harness, 5)
    assert await replica.claim() is None
    await replica.finish(last_run)
    await jobs.refuse(db_harness.db, queued, Reason.RUNNER_BUSY, "", from_queue=True)
    await db_harness.advance_due_jobs()
    assert await state(db_harness, running) == ("Succeeded", "Succeeded")
    assert await state(db_harness, sliced) == await state(db_harness, retried) == ("Running", "OutsideWindow")
    assert await state(db_harness, queued) == ("Pending", "OutsideWindow")

    await pass_days(db_harness, 6)
    await db_harness.advance_due_jobs()
    waited = await db_harness.db.value("SELECT now() - slot_wait_since FROM job WHERE uid = :uid", uid=queued)
    assert round(waited / DAY) == 1
    assert await claim_all(replica) == {sliced, retried, queued}
    assert [round(run.seconds_left / 86400) for run in replica.held.values() if run.seconds_left] == [1, 1]


@with_database
async def test_held_jobs_get_rotated_credentials_and_keep_all_other_secrets(db_harness):
    cluster, reads = {name: {"password": b"old"} for name in ("ssh", "sudo", "vars", "deleted")}, []

    async def get(url_path):
        reads.append(name := url_path.rpartition("/")[2])
        data = {key: base64.b64encode(value) for key, value in cluster.get(name, {}).items()}
        return (
            {"metadata": {"labels": {USE_LABEL: "job"}, "resourceVersion": str(data)}, "data": data} if data else None
        )

    await apply(db_harness, freeze=FREEZE)
    logins = {"sshSecretRef": {"name": "ssh"}, "becomeSecretRef": {"name": "sudo"}}
    logins["vaultSecretRefs"] = [{"name": "vars"}, {"name": "deleted"}]
    for _ in range(2):
        given = Inputs(secrets=cluster)
        await db_harness.submit(given, PRODUCTION, credentials=logins, varsFrom=[{"secretRef": {"name": "vars"}}])
    context = operator_context(db=db_harness.db, cipher=CIPHER, kube=SimpleNamespace(get=get), leading=True)
    await (credentials := HeldCredentials(context)).refresh()
    assert sorted(reads) == ["deleted", "ssh", "sudo"]

    del cluster["deleted"]
    cluster |= {name: {"password": b"new"} for name in cluster}
    await credentials.refresh()
    cluster["sudo"] = {"misspelt": b"newer"}
    await credentials.refresh()
    await apply(db_harness)
    replica = await db_harness.replica()
    for _ in range(2):
        passwords = {name: data["password"] for name, data in (await replica.claim()).inputs.secrets.items()}
        assert passwords == {"ssh": b"new", "sudo": b"new", "vars": b"old", "deleted": b"old"}


@with_database
async def test_a_paused_rollout_does_not_time_out(db_harness):
    _, uid = await db_harness.submit(slices={"size": 2, "first": [1], "pauseAfterFirst": True}, timeoutSeconds=3600)
    replica = await db_harness.replica()
    await replica.finish(await replica.claim())
    await db_harness.db.rows("UPDATE job SET paused_at = now(), wake_at = now()")
    await db_harness.advance_due_jobs()
    await pass_days(db_harness, 3)
    await db_harness.change(await db_harness.db.value("SELECT id FROM job"), priority=1)
    assert await state(db_harness, uid) == ("Running", "RolloutPaused")


@with_database
async def test_a_job_starts_at_its_time_and_late_only_within_its_deadline(db_harness):
    timed = {"startAt": in_days(1)}
    _, patient = await db_harness.submit(**timed, check=True)
    _, too_late = await db_harness.submit(**timed, startingDeadlineSeconds=3600)
    _, in_time = await db_harness.submit(**timed, startingDeadlineSeconds=3 * 86400, priority=-1)
    replica = await db_harness.replica()
    shown = await status(db_harness, patient)
    assert (shown.phase, shown.reason, shown.hold.wire()) == (
        "Pending",
        "WaitingForStartTime",
        {"until": timed["startAt"]},
    )
    assert await replica.claim() is None

    await pass_days(db_harness, 2)
    await db_harness.advance_due_jobs()
    assert await state(db_harness, too_late) == ("Failed", "StartTimeMissed")
    assert await state(db_harness, in_time) == ("Queued", "WaitingForSlot")
    await pass_days(db_harness, 3)
    assert await claim_all(replica) == {patient}


@with_database
async def test_a_long_queue_for_a_lock_is_held_when_its_holder_ends_in_a_freeze(db_harness):
    await db_harness.submit(labels=PRODUCTION, locks=["web"])
    run = await (replica := await db_harness.replica()).claim()
    for _ in range(15):
        await db_harness.submit(labels=PRODUCTION, locks=["web"])
    _, urgent = await db_harness.submit(labels=PRODUCTION, locks=["web"], overrideWindows=True)
    await store_windows(db_harness.db, freeze=FREEZE)
    await replica.finish(run)
    assert await claim_all(replica) == {urgent}
    # Had each waiter advanced the next, all would be held by now, and a long queue would have overflowed the stack.
    assert sum(count.jobs for count in await windows.count_held(db_harness.db)) < 15
    await db_harness.advance_due_jobs()
    assert [count.jobs for count in await windows.count_held(db_harness.db)] == [15]


@with_database
async def test_the_database_and_the_clients_agree_on_random_windows(db_harness):
    rng, replica, outcomes = random.Random(1), await db_harness.replica(slots=0), set()

    def labels():
        return {key: rng.choice("xy") for key in rng.sample("ab", rng.randrange(3))}

    def times():
        first = rng.choice([-2, -2, 1, 2, 3])
        return rng.choice(
            [days(first, rng.randrange(max(first, 0) + 1, 6))] * 9 + [{"schedule": "?", "duration": "1h"}]
        )

    for _ in range(12):
        specs = {name: window_spec(rng.choice(["Allow", "Allow", "Deny"]), times(), **labels()) for name in "klmn"}
        await apply(db_harness, **specs)
        parsed = {name: MaintenanceWindowSpec(**spec) for name, spec in specs.items()}
        for _ in range(3):
            job = new_job()
            job.metadata.labels, inherited = labels(), labels()
            job.metadata.annotations = inherit_labels([inherited], job.metadata.labels)
            row = await jobs.ensure_row(db_harness.db, job)
            await jobs.submit(db_harness.db, CIPHER, row, job, db_harness.runner, Inputs())
            expected = find_hold(parsed, [inherited, job.metadata.labels], datetime.now(UTC))
            assert (await status(db_harness, job.uid)).hold == expected, (specs, job.label_sources)
            assert bool(await replica.claim()) == (expected is None)
            await db_harness.abort(row.id)
            outcomes.add(expected and (expected.invalid or expected.type))
    assert outcomes == {None, True, "Allow", "Deny"}


@with_database
async def test_a_window_holds_once_its_stored_times_have_run_out(db_harness):
    await apply(db_harness, hourly={"type": "Deny", "schedule": "@hourly", "duration": "1s"})
    await pass_days(db_harness, 100)
    _, uid = await db_harness.submit()
    assert (await status(db_harness, uid)).hold.wire() == {"window": "hourly", "type": "Deny", "timeZone": "UTC"}
