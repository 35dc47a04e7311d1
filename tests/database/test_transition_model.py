"""The database's guarantees hold under random sequences of calls, and under clients that race each other.

No run is claimed twice, even across a restore. A named lock has one holder, no replica is given more than it has room
for, a final state never changes, and every job ends. The replicas, which normally run Ansible, are simulated.
"""

import asyncio
import random
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.database import CIPHER, LOG, MEBI, DatabaseHarness, new_job
from troupe_core.api.job import Job
from troupe_core.database import jobs, recovery
from troupe_core.protocol.inputs import Inputs
from troupe_core.values.sizes import parse_quantity
from troupe_operator.jobs import status

SPECS = st.fixed_dictionaries(
    {},
    optional={
        "priority": st.integers(-1, 1),
        "memory": st.sampled_from(["300Mi", "600Mi", "1000Mi"]),
        "locks": st.lists(st.sampled_from("xyz"), max_size=2),
        "slices": st.just({"size": 2, "parallel": 2}),
        "retry": st.sampled_from([{"maxRetries": 1}, {"maxRetries": 2, "backoffSeconds": 0}]),
    },
)
PICK = st.integers(0, 99)
TABLES = ("job", "feed", "run", "lock_request", "host_result", "learned", "replica", "event")


def check_held_runs(replicas):
    """Check slots, memory, locks and `parallel` against what the replicas hold, whatever the database says."""
    holders, slices = {}, Counter()
    for replica in replicas:
        runs = list(replica.held.values())
        assert len(runs) <= replica.identity.max_jobs
        assert sum(parse_quantity(run.spec.memory) for run in runs if run.spec.memory) <= replica.identity.memory
        for run in runs:
            slices[run.job, run.slice] += 1
            for lock in run.spec.locks or []:
                assert holders.setdefault(lock, run.job) == run.job
    assert set(slices.values()) <= {1}
    assert max(Counter(job for job, _ in slices).values(), default=0) <= 2


async def check_all_done(db_harness):
    assert await db_harness.db.rows("SELECT id, blocker FROM job WHERE finished_at IS NULL") == []
    assert await db_harness.db.rows("SELECT * FROM lock_request") == []
    incomplete = "SELECT id FROM job WHERE phase = 'Succeeded' AND hosts_total <> (SELECT count(*) FROM host_result WHERE job_id = id AND result = 'ok')"
    assert await db_harness.db.rows(incomplete) == []


class DatabaseModel(RuleBasedStateMachine):
    """Each rule is something that a user, the operator or a replica does. The invariants are checked after each."""

    def __init__(self, run, db_harness):
        super().__init__()
        self.run, self.db_harness = run, db_harness
        self.resources, self.claimed, self.finals, self.has_dump = [], set(), {}, False
        self.fenced = []  # These replicas have been replaced, but may be alive until their lease expires.
        self.dead = []
        self.lost = []  # The database has abandoned these runs, but their results may still arrive.
        for table in ("job", "replica", "event"):
            run(db_harness.db.rows(f"DELETE FROM {table}"))
        self.verify()  # The previous example may have failed in the middle of a restore, with claims paused.
        self.suspend_runner(False)
        self.replicas = [
            run(db_harness.replica(f"rte{number}", memory=memory)) for number, memory in enumerate((1000, 700))
        ]

    @initialize(specs=st.lists(SPECS, min_size=2, max_size=5))
    def begin(self, specs):
        for spec in specs:
            self.submit(spec)

    @rule(spec=SPECS)
    def submit(self, spec):
        self.resources.append(new_job(**spec))
        self.admit(self.resources[-1])

    def admit(self, job):
        if row := self.run(recovery.reconcile_with_status(self.db_harness.db, job)):
            self.run(jobs.submit(self.db_harness.db, CIPHER, row, job, self.db_harness.runner, Inputs()))

    @property
    def jobs(self):
        return [row.id for row in self.run(self.db_harness.db.rows("SELECT id FROM job ORDER BY id"))]

    @rule(pick=PICK)
    def report(self, pick):
        """Write one Job's status. It is written only here, so it lags behind the database, as a real one does."""
        job = self.resources[place := pick % len(self.resources)]
        if not job.is_final:
            shown = status.build_status(job, self.run(jobs.load_view(self.db_harness.db, job.uid)), LOG)
            self.resources[place] = Job(job.body | {"status": shown.wire()})

    @precondition(lambda self: not self.has_dump)
    @rule()
    def dump(self):
        self.has_dump = True
        for table in TABLES:
            self.run(self.db_harness.db.rows(f"DROP TABLE IF EXISTS dumped_{table}"))
            self.run(self.db_harness.db.rows(f"CREATE UNLOGGED TABLE dumped_{table} AS TABLE {table}"))
        self.run(self.db_harness.db.rows("ALTER TABLE dumped_job DROP phase"))

    @precondition(lambda self: self.has_dump)
    @rule(replicas_first=st.booleans())
    def restore(self, replicas_first):
        """Restore the dump, and do what the operator's sweep does. Heartbeats may precede that, and always follow it."""
        db, self.has_dump, self.finals = self.db_harness.db, False, {}
        self.run(db.rows(f"TRUNCATE {', '.join(TABLES)}"))
        for table in TABLES:
            names = f"SELECT string_agg(attname, ',') FROM pg_attribute WHERE attrelid = 'dumped_{table}'::regclass"
            columns = self.run(db.value(f"{names} AND attnum > 0 AND NOT attisdropped"))
            self.run(
                db.rows(f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM dumped_{table}")
            )
        for replica in self.replicas:
            assert self.run(replica.claim()) is None
        if replicas_first:
            self.beat()
        for job in self.resources:
            self.admit(job)
        self.beat()
        self.verify()
        self.fenced.clear()
        self.run(self.db_harness.declare(suspend=self.is_suspended))
        for old in self.dead:
            self.run(self.db_harness.expire(old))
        self.lost.clear()

    def verify(self):
        if epoch := self.run(self.db_harness.tick()).unverified_epoch:
            self.run(recovery.mark_verified(self.db_harness.db, epoch))

    @rule()
    def beat(self):
        for replica in self.replicas:
            for run in self.run(replica.beat()).stop:
                self.run(replica.finish(replica.held[run], "Aborted"))

    @rule(pick=PICK)
    def claim(self, pick):
        while run := self.run(self.replicas[pick % 2].claim()):
            assert (run.job, run.slice, run.attempt) not in self.claimed
            self.claimed.add((run.job, run.slice, run.attempt))

    def held_runs(self):
        return [(replica, run) for replica in self.replicas for run in replica.held.values()]

    @precondition(held_runs)
    @rule(pick=PICK, ending=st.sampled_from(["Succeeded", "Succeeded", "Failed", "Abandoned"]))
    def finish(self, pick, ending):
        replica, run = self.held_runs()[pick % len(self.held_runs())]
        self.run(replica.finish(run, ending))

    @rule(pick=PICK)
    def abort(self, pick):
        self.run(self.db_harness.abort(self.jobs[pick % len(self.jobs)]))

    @rule(pick=PICK, priority=st.integers(-2, 2), suspended=st.booleans())
    def change(self, pick, priority, suspended):
        self.run(self.db_harness.change(self.jobs[pick % len(self.jobs)], priority, suspended))

    @rule(suspend=st.booleans())
    def suspend_runner(self, suspend):
        self.is_suspended = suspend
        self.run(self.db_harness.declare(suspend=suspend))

    @precondition(held_runs)
    @rule(pick=PICK, expired=st.booleans())
    def lose_replica(self, pick, expired):
        old = self.replicas[pick % 2]
        # A start that only a dead replica knew of cannot be detected after a restore, so status is written first.
        for place in range(len(self.resources)):
            self.report(place)
        self.lost += [(old, run) for run in old.held.values()]
        self.dead.append(old)
        if expired:
            self.run(self.db_harness.expire(old))
        else:
            self.fenced.append(old)
        self.replicas[pick % 2] = self.run(self.db_harness.replica(old.identity.id, memory=old.identity.memory // MEBI))

    @precondition(lambda self: self.lost)
    @rule()
    def deliver_a_late_result(self):
        replica, run = self.lost.pop()
        before = self.all_rows()
        self.run(replica.finish(run))
        assert self.all_rows() == before

    @rule()
    def pass_time(self):
        self.fenced.clear()
        self.run(self.db_harness.pass_time())

    def all_rows(self):
        """Return all rows, without each run's count of events, which late output may still raise."""
        return [
            self.run(self.db_harness.db.rows(f"SELECT (to_jsonb(t) - 'stored')::text FROM {table} t ORDER BY 1"))
            for table in ("job", "run", "host_result")
        ]

    @invariant()
    def one_holder_and_no_overcommitment(self):
        check_held_runs(self.replicas + self.fenced)

    @invariant()
    def final_states_stay(self):
        finals = "SELECT id::text, concat(phase, reason, finished_at) FROM job WHERE finished_at IS NOT NULL"
        finals += " UNION ALL SELECT id::text, concat(state, finished_at) FROM run WHERE finished_at IS NOT NULL"
        now = dict(map(tuple, self.run(self.db_harness.db.rows(finals))))
        assert self.finals.items() <= now.items()
        self.finals = now

    @invariant()
    def nothing_is_blocked_without_cause(self):
        stuck = """
            SELECT id FROM job WHERE finished_at IS NULL AND CASE
                WHEN blocker = 'WaitingForLock' THEN (troupe_lock_obstacle(id)).job_id IS NULL
                WHEN blocker IS NULL THEN NOT EXISTS (SELECT FROM run WHERE job_id = job.id AND state IN ('ready', 'running'))
                ELSE blocker = 'RetryBackoff' AND wake_at IS NULL END
        """
        assert self.run(self.db_harness.db.rows(stuck)) == []

    def teardown(self):
        """Check that every job finishes once nothing holds it back any more."""
        self.suspend_runner(False)
        for job in self.jobs:
            self.run(self.db_harness.change(job))
        while True:
            self.pass_time()
            self.claim(0)
            self.claim(1)
            self.one_holder_and_no_overcommitment()
            if not self.held_runs():
                break
            self.finish(0, "Succeeded")
        self.run(check_all_done(self.db_harness))


@pytest.mark.parametrize("examples", [20, pytest.param(200, marks=pytest.mark.endurance)])
def test_the_guarantees_hold_after_every_call_of_a_random_sequence(postgres_url, examples):
    with asyncio.Runner() as runner:
        db_harness = runner.run(DatabaseHarness(postgres_url).open())
        run_state_machine_as_test(
            lambda: DatabaseModel(runner.run, db_harness),
            settings=settings(max_examples=examples, stateful_step_count=40),
        )
        runner.run(db_harness.db.close())


@pytest.mark.long
def test_no_run_is_claimed_twice_when_replicas_and_operators_race(postgres_url):
    rng, claimed = random.Random(5), []

    async def submit(db_harness):
        for _ in range(100):
            spec = {
                "locks": rng.sample("wxyz", rng.choice([0, 0, 1, 2])),
                "memory": rng.choice(["1Mi", "400Mi", "900Mi"]),
            }
            spec |= {
                "retry": {"maxRetries": 1, "backoffSeconds": 0},
                "slices": rng.choice([None, {"size": 2, "parallel": 2}]),
            }
            job, _ = await db_harness.submit(**spec)
            if rng.random() < 0.15:
                await db_harness.abort(max(job - rng.randrange(9), 1))
            await db_harness.change(max(job - rng.randrange(9), 1), rng.randrange(3))
            if rng.random() < 0.03:
                await db_harness.declare()

    async def work(db_harness, replica, replicas, submitting):
        while not submitting.done() or await db_harness.db.value("SELECT count(*) FROM job WHERE finished_at IS NULL"):
            while run := await replica.claim():
                claimed.append(run.run)
                check_held_runs(replicas)
            await replica.beat()
            for run in list(replica.held.values()):
                del replica.held[run.run]  # A run's processes are dead before its result is sent.
                await replica.finish(run, rng.choice(["Succeeded"] * 4 + ["Failed"]))

    async def race():
        db_harness = await DatabaseHarness(postgres_url, connections=12).open()
        replicas = [await db_harness.replica(f"rte{number}", slots=3) for number in range(8)]
        submitting = asyncio.gather(*(submit(db_harness) for _ in range(3)))
        await asyncio.gather(submitting, *(work(db_harness, replica, replicas, submitting) for replica in replicas))
        await check_all_done(db_harness)
        await db_harness.db.close()

    asyncio.run(race())
    assert len(claimed) == len(set(claimed)) > 300
