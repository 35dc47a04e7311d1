"""Upgrades from earlier releases, whose programs are taken from this repository's history and really run."""

import asyncio
import json
import secrets
import signal
import subprocess
from types import SimpleNamespace

import pytest

from hack.postgres import create_database, query
from hack.processes import until
from tests.support import released
from tests.support.dumps import dump_of, restore
from tests.support.launching import Team, phases, step
from tests.support.plays import BlockingTask, local_hosts, playbook, say, shell
from troupe_core.database.connection import Database
from troupe_core.database.migrate import migrate
from troupe_core.protocol.link import PROTOCOL

# One runner for each way in which an RTE reaches the database: directly, and through a socket dialled from either side.
RUNNERS = ("localhost", "outbound", "inbound")
FUNCTIONS = "SELECT proname, md5(prosrc) FROM pg_proc WHERE starts_with(proname, 'troupe_') ORDER BY 1, 2"
MIGRATE_WITH_OLD_CODE = """
import asyncio, sys
from troupe_core.ledger.migrate import Database, migrate
asyncio.run(migrate(Database(sys.argv[1])))
"""


@pytest.mark.parametrize("release", [released.FIRST_RELEASE, released.LAST_RELEASE])
def test_a_dump_of_a_release_can_be_restored_over_the_new_schema(postgres_url, tmp_path, release):
    released.install(tmp_path, release)
    url = create_database(postgres_url, f"release_{release}_{secrets.token_hex(4)}")
    subprocess.run([tmp_path / "venv/bin/python", "-c", MIGRATE_WITH_OLD_CODE, url], check=True, cwd=tmp_path)
    dump = dump_of(database := SimpleNamespace(database_url=url))

    async def upgrade():
        await migrate(db := Database(url))
        await db.close()
        return query(url, FUNCTIONS)

    functions = asyncio.run(upgrade())
    restore(database, dump)
    assert asyncio.run(upgrade()) == functions and len(dict(functions)) == len(functions)


class Workload:
    """Creates Jobs named KIND-RUNNER on the hosts a and b. Each appends to one file whenever it runs on a host."""

    def __init__(self, stack, folder, runners):
        self.stack, self.folder, self.runners, self.gate = stack, folder, runners, BlockingTask(folder)

    def _record(self, name):
        return shell(f"echo {name} {{{{ inventory_hostname }}}} >>{self.folder}/ran")

    def _fail_once_on_b(self, name):
        return shell(f"! mkdir {self.folder}/{name}", when="inventory_hostname == 'b'")

    def create(self, *kinds):
        return [self._create(kind, runner) for kind in kinds for runner in self.runners]

    def _create(self, kind, runner):
        name = f"{kind}-{runner}"
        plays = playbook(self._record(name), hosts="localhost"), playbook(self._record(name), self.gate.task)
        tasks, spec = {
            "done": ([{"set_stats": {"data": {"ratio": 2.0}}}], {}),
            "failed": ([self._fail_once_on_b(name)], {}),
            "running": ([self.gate.task], {}),
            "retried": (
                [self.gate.task, self._fail_once_on_b(name)],
                {"retry": {"maxRetries": 1, "backoffSeconds": 0}},
            ),
            "sliced": ([], {"playbook": {"inline": "".join(play["inline"] for play in plays)}, "slices": {"size": 1}}),
        }.get(kind, ([], {}))
        spec |= {"inventory": local_hosts("a", "b"), "runnerRef": {"name": runner}}
        return self.stack.job(self._record(name), *tasks, name=name, **spec)

    def create_in_every_state(self):
        """Leave Jobs that have finished, that fill all three slots of each runner, and that are queued."""
        self.before = {name: self.stack.ended(name) and self._shown(name) for name in self.create("done", "failed")}
        self.unfinished = self.create("running", "retried", "sliced")
        self.gate.reached(5 * len(self.runners))
        for name in self.create("queued"):
            self.stack.wait(name, phase="Queued")
            self.unfinished.append(name)

    def _shown(self, name):
        rows = self.stack.read(name, "hosts")["hosts"]
        counts = [{key: row[key] for key in ("host", "result", "ok", "changed")} for row in rows]
        return self.stack.status(name), self.stack.log(name), counts

    def check_nothing_is_lost_or_repeated(self, **hosts_run):
        stack = self.stack
        for name in self.unfinished:
            stack.succeeded(name)
        last = f"failed-{self.runners[-1]}"
        until(lambda: last in stack.troupe("history", "--failed").stdout, "the old release's Jobs to be archived")
        assert {name: self._shown(name) for name in self.before} == self.before
        past = {one["name"]: one for one in json.loads(stack.troupe("history", "--host", "a", "-o", "json").stdout)}
        assert (past["done-localhost"]["mode"], past["done-localhost"]["tasks"][0]["result"]) == ("apply", "changed")
        for runner in self.runners:
            assert stack.troupe("rerun", f"failed-{runner}", "--failed").returncode == 0
            assert stack.log(f"running-{runner}").count("PLAY RECAP") == 1
        stack.output({"assert": {"that": "ratio is float"}}, dependsOn=[{"name": "done-localhost"}])

        hosts_run |= {"failed": "a b b", "retried": "a b b"}
        names = [*self.before, *self.unfinished]
        expected = [f"{name} {host}" for name in names for host in hosts_run.get(name.split("-")[0], "a b").split()]
        assert sorted((self.folder / "ran").read_text().splitlines()) == sorted(expected)


@pytest.mark.long
@pytest.mark.timeout(500)
def test_in_a_rolling_upgrade_the_old_rtes_finish_their_runs_and_claim_no_more(stack, tmp_path):
    def start_rtes(**options):
        return [start(**options, RTE_MAX_JOBS=3) for start in (stack.add_rte, stack.add_outbound, stack.add_inbound)]

    old, work = released.install(stack.folder / "released"), Workload(stack, tmp_path, RUNNERS)
    for mode in RUNNERS[1:]:
        stack.declare_socket_runner(mode, default=False)
    old_operator, old_rtes = stack.add_operator(old("operator")), start_rtes(options=old("rte"))
    for runner in RUNNERS:
        stack.await_replicas(1, runner)
    work.create_in_every_state()

    early = stack.add_rte()
    until(lambda: "has not yet migrated" in early.output(), "the new RTE to wait for its operator")
    early.stop(signal.SIGTERM)
    # Its refused heartbeat has left a row, which would count as a new replica until the lease expires.
    stack.sql("UPDATE replica SET state = 'gone' WHERE protocol = %s", PROTOCOL)

    started = "SELECT id FROM run WHERE started_at IS NOT NULL ORDER BY id"
    runs_before = stack.sql(started)
    stack.add_operator().ready()
    functions = stack.sql(FUNCTIONS)
    assert len(dict(functions)) == len(functions)
    old_operator.restart()
    assert stack.sql(FUNCTIONS) == functions
    # Both operators are running now, and the old one must not disturb the new one.
    work.unfinished += work.create("new")
    for runner in RUNNERS:
        stack.wait(f"new-{runner}", phase="Queued", reason="RunnerOutdated")
    old_operator.stop(signal.SIGTERM)

    work.gate.open()
    for runner in RUNNERS:
        stack.succeeded(f"running-{runner}")
    until(lambda: not stack.sql("SELECT 1 FROM run WHERE state = 'running'"), "the old RTEs to finish their runs")
    for rte in old_rtes:
        rte.send(signal.SIGTERM)
    assert [rte.popen.wait(60) for rte in old_rtes] == [0, 0, 0]
    assert stack.sql(started) == runs_before

    start_rtes()
    work.check_nothing_is_lost_or_repeated(sliced="a b localhost")


@pytest.mark.long
@pytest.mark.timeout(300)
def test_jobs_stored_by_the_first_release_open_and_continue_after_it_has_drained(stack, tmp_path):
    old = released.install(stack.folder / "released", released.FIRST_RELEASE)
    old_operator, old_rte = stack.add_operator(old("operator")), stack.add_rte(old("rte"), RTE_MAX_JOBS=3)
    stack.await_replicas(1)
    work = Workload(stack, tmp_path, RUNNERS[:1])
    work.create_in_every_state()
    old_operator.stop(signal.SIGTERM)  # A running operator would fail the queued Jobs once their RTE is gone.
    old_rte.send(signal.SIGTERM)
    until(lambda: stack.sql("SELECT 1 FROM replica WHERE state = 'draining'"), "the old RTE to drain")
    work.gate.open()
    assert old_rte.popen.wait(60) == 0
    assert stack.sql("SELECT count(*) FROM run WHERE state = 'ready'") == [(3,)]  # A retry, a slice and a queued Job.

    stack.add_rte()
    stack.add_operator().ready()
    # The first release ran the play for localhost in every slice, and a Job that it has sliced continues that way.
    work.check_nothing_is_lost_or_repeated(sliced="a b localhost localhost")


@pytest.mark.long
def test_launches_and_facts_of_the_last_release_continue_after_the_upgrade(stack, tmp_path):
    old = released.install(stack.folder / "released")
    old_operator, old_rte = stack.add_operator(old("operator")), stack.add_rte(old("rte"))
    stack.await_replicas(1)
    team, gate = Team(stack, stack.user_env), BlockingTask(tmp_path)
    kim, previewing = team.approver("kim"), team.template(approval={"preview": True})
    deploy = team.template({"set_stats": {"data": {"backup": 41}}}, gate.task, {"fail": {}})
    rollback = team.template(say("restore {{ backup }}"))
    flow = team.template(
        steps=[step("go", None), step("deploy", deploy, "go"), step("back", rollback, "deploy Failed")]
    )
    finished, running, previewed = team.launch(team.template()), team.launch(flow), team.launch(previewing)
    stack.output({"set_fact": {"word": "cached", "cacheable": True}}, factCache="facts")
    team.wait_for_approval_request(running, "go")
    kim.decide(running, "go")
    team.wait_for_approval_request(previewed, previewing)
    team.outcome(finished)
    gate.reached()

    stack.add_operator().ready()
    old_operator.stop(signal.SIGTERM)
    stack.add_rte()
    until(lambda: len(stack.sql("SELECT 1 FROM replica")) == 2, "the new RTE")
    old_rte.send(signal.SIGTERM)
    gate.open()
    ended = team.outcome(running)
    assert phases(ended) == {"go": "Succeeded", "deploy": "Failed", "back": "Succeeded"}, ended["steps"]
    assert "restore 41" in team.troupe("logs", f"launch/{running}") and gate.entries == 1
    assert "hello" in team.troupe("logs", f"launch/{finished}")
    assert "cached" in stack.output(say("{{ word }}"), factCache="facts")

    kim.decide(previewed, previewing)
    assert team.outcome(previewed)["reason"] == "PreviewOutdated"
    team.wait_for_approval_request(resumed := team.launch(previewing, resumes={"name": previewed}), previewing)
    kim.decide(resumed, previewing)
    assert team.outcome(resumed)["phase"] == "Succeeded"
