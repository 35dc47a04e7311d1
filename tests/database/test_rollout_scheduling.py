"""Tests how the database takes a rollout through its waves, its pause and its failure budget, without Ansible."""

from datetime import timedelta

from tests.support.database import LOG, new_job, output, with_database
from tests.support.dumps import dump_of, restore
from tests.support.windows import OPEN, store_windows, window_spec
from troupe_core.api.job import Job
from troupe_core.database import jobs, rollouts
from troupe_core.protocol.link import Event, Finish, HostResult, Outcome, Progress, Slice, SlicePlacement
from troupe_engine.partial_runs.slice_sizes import divide_hosts
from troupe_operator.http.gauges import build_job_gauges
from troupe_operator.jobs.rollouts import continue_if_asked
from troupe_operator.jobs.status import build_status_from_row

HOSTS = "abcdefghij"
PAUSING = {"size": 5, "first": [1], "pauseAfterFirst": True}


class Rollout:
    """A Job on the hosts a to j, and the simulated replica that runs it."""

    @classmethod
    async def start(cls, db_harness, slices, **spec):
        """Queues the Job, and carries out the run that lists its hosts."""
        self = cls()
        self.db_harness, self.db = db_harness, db_harness.db
        self.id, self.uid = await db_harness.submit(slices=slices, **spec)
        self.replica = await db_harness.replica(self.uid, slots=10)
        planned = [
            Slice(
                hosts=[*HOSTS[part.start : part.end]],
                scope=SlicePlacement(waits=part.starts_later_wave, canary_wave=part.canary_wave),
            )
            for part in divide_hosts(len(HOSTS), slices)
        ]
        await self._finish(await self.replica.claim(), 0, ending="Succeeded", reason="Succeeded", slices=planned)
        return self

    async def _finish(self, run, events, **outcome):
        outcome = Outcome(message="broken", hosts_known=True, **outcome)
        finish = Finish(run=run.run, incarnation=self.replica.incarnation, events=events, outcome=outcome)
        await self.replica.link.finish(finish)

    async def claim(self):
        """Claims every run that is ready, and returns them by their hosts."""
        runs = {}
        while run := await self.replica.claim():
            runs["".join(run.hosts)] = run
        return runs

    async def finish(self, run, results=None, **outcome):
        """Ends a run. `results` has those of the hosts that are not ok."""
        results = {host: (results or {}).get(host, "ok") for host in run.hosts}
        rows = [HostResult(host=host, result=it, task="patch", play="site") for host, it in results.items()]
        await self.replica.append(run, 1, [Event(kind="progress", at=0, progress=Progress(hosts=rows, listed=True))])
        if set(results.values()) == {"ok"}:
            return await self._finish(run, 1, ending="Succeeded", reason="Succeeded")
        reason = "TaskFailed" if "failed" in results.values() else "HostUnreachable"
        return await self._finish(run, 1, **{"ending": "Failed", "reason": reason} | outcome)

    async def run(self, results=None, **outcome):
        """Carries out runs until none is ready, and returns their hosts. Those that ran side by side are joined by +."""
        started = []
        while runs := await self.claim():
            started.append("+".join(runs))
            for run in runs.values():
                await self.finish(run, results, **outcome)
        return started

    async def status(self):
        return build_status_from_row(await jobs.load_view(self.db, self.uid), LOG)

    async def waves(self):
        return [(wave.phase, wave.hosts, wave.ok, wave.failed) for wave in (await self.status()).rollout.waves]

    async def resume(self):
        await rollouts.continue_rollout(self.db, self.uid, (await self.status()).rollout.pause_time, "sam")

    async def pass_hours(self, hours):
        """Moves the times of the job that decide its interval and its timeout into the past."""
        change = ", ".join(
            f"{name} = {name} - :time" for name in ("started_at", "next_wave_at", "wake_at", "paused_since")
        )
        await self.db.rows(f"UPDATE job SET {change} WHERE id = :job", time=timedelta(hours=hours), job=self.id)
        await self.db_harness.advance_due_jobs()


@with_database
async def test_each_wave_ends_before_the_next_and_the_rest_waits_for_a_person(db_harness):
    slices = {"size": 2, "parallel": 2, "first": [1, "30%"], "pauseAfterFirst": True}
    rollout = await Rollout.start(db_harness, slices, locks=["production"])
    assert await rollout.run() == ["a", "bc+d"]
    status = await rollout.status()
    assert (status.phase, status.reason, status.rollout.paused) == ("Running", "RolloutPaused", True)
    assert (
        status.message == "paused after the canary waves, in which 4 of 10 hosts succeeded; waiting for troupe resume"
    )
    assert await rollout.waves() == [("Succeeded", 1, 1, 0), ("Succeeded", 3, 3, 0), ("Pending", 6, 0, 0)]
    other, other_uid = await db_harness.submit(locks=["production"])
    assert (await jobs.load_view(db_harness.db, other_uid)).blocker == "WaitingForLock"
    await db_harness.abort(other)

    await rollout.resume()
    await rollout.resume()
    assert await rollout.run() == ["ef+gh", "ij"]
    status = await rollout.status()
    assert (status.phase, status.rollout.paused) == ("Succeeded", False) and status.rollout.continue_time
    assert (await output(db_harness, rollout.uid)).splitlines() == [
        "Canary wave 1 of 2 has succeeded.",
        "Canary wave 2 of 2 has succeeded. The rollout is paused.",
        "The rollout was continued by sam.",
    ]


@with_database
async def test_only_a_request_that_names_the_pause_ends_it_and_never_for_a_step(db_harness):
    rollout = await Rollout.start(db_harness, PAUSING)

    async def ask(time, **changes):
        body = new_job(continueRollout=time.isoformat()).body
        job = Job(body | {"metadata": body["metadata"] | {"uid": rollout.uid}})
        row = (await jobs.load_view(db_harness.db, rollout.uid)).model_copy(update=changes)
        await continue_if_asked(db_harness.db, job, row)

    await ask((await rollout.status()).start_time)
    await db_harness.change(rollout.id, suspended=True)
    await db_harness.change(rollout.id, suspended=False)
    assert await rollout.run() == ["a"]
    paused_at = (await rollout.status()).rollout.pause_time
    await ask(paused_at - timedelta(seconds=1))
    await ask(paused_at + timedelta(days=1))
    await ask(paused_at, launch="uid-of-a-launch")
    assert await rollout.run() == []

    await db_harness.change(rollout.id, suspended=True)
    await ask(paused_at)
    assert await rollout.run() == [] and (await rollout.status()).reason == "Suspended"
    await db_harness.change(rollout.id, suspended=False)
    assert await rollout.run() == ["bcdef", "ghij"]


@with_database
async def test_the_interval_follows_each_canary_wave_even_if_a_person_is_quicker(db_harness):
    rollout = await Rollout.start(db_harness, PAUSING | {"first": [1, 1], "intervalSeconds": 3600})
    assert await rollout.run() == ["a"]
    status = await rollout.status()
    assert status.reason == "WaitingForNextWave"
    assert status.rollout.next_wave_time == status.runs[-1].completion_time + timedelta(hours=1)
    await rollout.pass_hours(1)
    assert await rollout.run() == ["b"]
    await rollout.resume()
    assert await rollout.run() == [] and (await rollout.status()).reason == "WaitingForNextWave"
    await rollout.pass_hours(1)
    assert await rollout.run() == ["cdefg", "hij"]


@with_database
async def test_a_rollout_does_not_wait_in_check_mode_or_if_no_host_is_left(db_harness):
    preview = await Rollout.start(db_harness, PAUSING | {"intervalSeconds": 3600}, check=True)
    assert await preview.run() == ["a", "bcdef", "ghij"]
    small = await Rollout.start(db_harness, PAUSING | {"first": [5, 50, 1]})
    assert await small.run() == ["abcde", "fghij"]
    assert [(await one.status()).phase for one in (preview, small)] == ["Succeeded"] * 2


@with_database
async def test_an_abort_during_the_pause_leaves_the_other_hosts_untouched(db_harness):
    rollout = await Rollout.start(db_harness, PAUSING)
    await rollout.run()
    await db_harness.abort(rollout.id)
    await rollout.resume()
    status = await rollout.status()
    assert (status.phase, status.hosts.ok, status.hosts.untouched) == ("Aborted", 1, 9)
    assert not (status.rollout.paused or status.rollout.continue_time or await rollout.run())
    assert await rollout.waves() == [("Succeeded", 1, 1, 0), ("NotStarted", 9, 0, 0)]


@with_database
async def test_a_restored_pause_ends_by_the_same_request_and_repeats_no_slice(db_harness):
    rollout = await Rollout.start(db_harness, PAUSING)
    await rollout.run()
    paused, dump = (await rollout.status()).rollout, dump_of(db_harness)

    async def restore_and_resume():
        restore(db_harness, dump)
        assert (await rollout.status()).rollout == paused
        await rollout.resume()
        await rollout.replica.beat()
        await db_harness.verify()

    await rollout.resume()
    await restore_and_resume()
    assert [*await rollout.claim()] == ["bcdef"]
    await restore_and_resume()
    status = await rollout.status()
    assert (status.phase, status.reason, await rollout.claim()) == ("Abandoned", "LedgerLost", {})


@with_database
async def test_a_failed_canary_stops_the_rollout_whatever_the_budget(db_harness):
    rollout = await Rollout.start(db_harness, {"size": 1, "first": [1, 3], "maxFailedHosts": "100%"})
    assert await rollout.run({"c": "unreachable"}) == ["a", "b", "c"]
    status = await rollout.status()
    assert (status.phase, status.reason, status.message) == ("Failed", "HostUnreachable", "canary wave 2: broken")
    assert await rollout.waves() == [("Succeeded", 1, 1, 0), ("Failed", 3, 1, 1), ("NotStarted", 6, 0, 0)]


@with_database
async def test_failures_within_the_budget_let_all_slices_run_and_fail_the_job_at_the_end(db_harness):
    rollout = await Rollout.start(db_harness, {"size": 3, "maxFailedHosts": "29.99%"})
    assert await rollout.run({"a": "unreachable", "e": "failed"}) == ["abc", "def", "ghi", "j"]
    status = await rollout.status()
    assert (status.phase, status.reason, status.failed_hosts) == ("Failed", "TaskFailed", ["a", "e"])
    assert (
        status.message == "all slices ran, and 2 of 10 hosts failed (maxFailedHosts allows 2); task 'patch' failed on e"
    )
    assert rollout.replica.held.popitem()[1].failed_in_other_slices == {"a": "site", "e": "site"}


@with_database
async def test_a_failure_that_the_budget_does_not_cover_starts_no_further_slice(db_harness):
    one, two = {"a": "failed"}, {"a": "failed", "f": "unreachable"}
    cases = [
        (1, two, {}, "2 hosts failed, and maxFailedHosts allows 1; slice 2"),
        ("9%", one, {}, "slice 1"),
        (5, one, {"playbook_stopped": True}, "the playbook stopped in slice 1, whatever maxFailedHosts allows"),
        (5, one | {"b": "incomplete"}, {}, "slice 1 left hosts unfinished"),
        (5, one, {"reason": "PlaybookError"}, "slice 1"),
        (5, one, {"ending": "Abandoned", "reason": "Drained"}, "slice 1"),
    ]
    for budget, results, outcome, cause in cases:
        rollout = await Rollout.start(db_harness, {"size": 3, "maxFailedHosts": budget})
        assert await rollout.run(results, **outcome) == ["abc", "def"][: 1 + (results is two)]
        assert (await rollout.status()).message == f"{cause}: broken"


@with_database
async def test_a_host_counts_as_failed_only_once_its_retries_are_used_up(db_harness):
    slices = {"size": 3, "parallel": 2, "first": [1], "maxFailedHosts": 1}
    rollout = await Rollout.start(db_harness, slices, retry={"maxRetries": 1, "backoffSeconds": 0})
    await rollout.finish((await rollout.claim())["a"], {"a": "failed"})
    (retry,) = (await rollout.claim()).values()
    await rollout.finish(retry)
    runs = await rollout.claim()
    await rollout.finish(runs["bcd"], {"b": "failed", "c": "failed"})
    await rollout.finish(runs["efg"], {"e": "failed"})
    runs = await rollout.claim()
    await rollout.finish(runs["e"], {"e": "failed"})
    await rollout.finish(runs["bc"])
    assert await rollout.run() == ["hij"]
    assert await rollout.waves() == [("Succeeded", 1, 1, 0), ("Failed", 9, 8, 1)]


@with_database
async def test_the_timeout_runs_between_waves_but_not_during_the_pause(db_harness):
    waiting = await Rollout.start(db_harness, {"size": 5, "first": [1], "intervalSeconds": 86400}, timeoutSeconds=3600)
    await waiting.run()
    await waiting.pass_hours(2)
    assert (await waiting.status()).reason == "TimedOut"
    paused = await Rollout.start(db_harness, PAUSING, timeoutSeconds=3600)
    await paused.run()
    await paused.pass_hours(2)
    assert (await paused.status()).reason == "RolloutPaused"
    await paused.resume()
    assert (await paused.claim())["bcdef"].seconds_left > 1800


@with_database
async def test_a_rollout_is_continued_during_a_freeze_and_goes_on_after_it(db_harness):
    async def count_paused():
        gauges = {one.name: one for one in build_job_gauges(await jobs.count_by_phase(db_harness.db), [])}
        return sum(sample.value for sample in gauges["troupe_rollouts_paused"].samples)

    rollout = await Rollout.start(db_harness, PAUSING)
    canary = (await rollout.claim())["a"]
    await store_windows(db_harness.db, freeze=window_spec("Deny", OPEN))
    await rollout.finish(canary)
    status = await rollout.status()
    assert (status.reason, status.hold, await count_paused()) == ("RolloutPaused", None, 1)
    await rollout.resume()
    assert (await rollout.run(), (await rollout.status()).reason, await count_paused()) == ([], "OutsideWindow", 0)
    await store_windows(db_harness.db)
    await db_harness.advance_due_jobs()
    assert await rollout.run() == ["bcdef", "ghij"]
