"""From earlier releases to this code, with Jobs in every state and on every link."""

import asyncio
import json
import signal

import pytest

from hack.postgres import query
from hack.processes import until
from tests.support import released
from tests.support.dumps import dump_of, restore
from tests.support.launching import Team, phases, step
from tests.support.plays import Gate, local_hosts, playbook, say, shell
from troupe_core.database.connection import Database
from troupe_core.database.migrate import migrate

RUNNERS = ("localhost", "outbound", "inbound")
FUNCTIONS = "SELECT proname, md5(prosrc) FROM pg_proc WHERE starts_with(proname, 'troupe_') ORDER BY 1, 2"


def test_a_dump_of_the_release_can_be_restored_over_the_new_schema(stack):
    old = released.install(stack.folder / "released")
    stack.add_operator(old("operator")).ready().stop()
    dump = dump_of(stack)

    async def upgrade():
        await migrate(db := Database(stack.database_url))
        await db.close()
        return stack.sql(FUNCTIONS)

    functions = asyncio.run(upgrade())
    restore(stack, dump)
    assert asyncio.run(upgrade()) == functions and len(dict(functions)) == len(functions)


@pytest.mark.long
@pytest.mark.timeout(500)
def test_a_rolling_upgrade_loses_nothing_and_runs_nothing_twice(stack, tmp_path):
    old = released.install(stack.folder / "released")
    gate, everywhere = Gate(tmp_path), local_hosts("a", "b")

    def start_rtes(**options):
        return [start(**options, RTE_MAX_JOBS=3) for start in (stack.add_rte, stack.add_outbound, stack.add_inbound)]

    def note(name):
        return shell(f"echo {name} {{{{ inventory_hostname }}}} >>{tmp_path}/ran")

    def job(kind, runner, *tasks, **spec):
        name = f"{kind}-{runner}"
        return stack.job(note(name), *tasks, name=name, runnerRef={"name": runner}, **{"inventory": everywhere} | spec)

    def fails_once(runner, kind):
        return shell(f"! mkdir {tmp_path}/{kind}-{runner}", when="inventory_hostname == 'b'")

    def seen(name):
        counts = [
            {key: row[key] for key in ("host", "result", "ok", "changed")} for row in stack.read(name, "hosts")["hosts"]
        ]
        return stack.status(name), stack.log(name), counts

    for mode in RUNNERS[1:]:
        stack.declare_socket_runner(mode, default=False)
    old_operator, old_rtes = stack.add_operator(old("operator")), start_rtes(options=old("rte"))
    for runner in RUNNERS:
        stack.await_replicas(1, runner)
    finished = [job("done", runner, {"set_stats": {"data": {"ratio": 2.0}}}) for runner in RUNNERS]
    finished += [job("failed", runner, fails_once(runner, "failed")) for runner in RUNNERS]
    before = {name: stack.ended(name) and seen(name) for name in finished}
    unfinished = []
    for runner in RUNNERS:
        first = playbook(note(f"sliced-{runner}"), hosts="localhost")["inline"]
        sliced = {"inline": first + playbook(note(f"sliced-{runner}"), gate.task)["inline"]}
        unfinished += [
            job("running", runner, gate.task),
            job(
                "retried",
                runner,
                gate.task,
                fails_once(runner, "retried"),
                retry={"maxRetries": 1, "backoffSeconds": 0},
            ),
            job("sliced", runner, playbook=sliced, slices={"size": 1}),
        ]
    gate.reached(5 * len(RUNNERS))
    for runner in RUNNERS:
        unfinished.append(job("queued", runner))
        stack.wait(unfinished[-1], phase="Queued")

    # A new RTE that comes before its operator takes nothing.
    early = stack.add_rte()
    until(lambda: "has not yet migrated" in early.output(), "the new RTE to wait")
    early.stop(signal.SIGTERM)

    stack.add_operator().ready()
    functions = query(stack.database_url, FUNCTIONS)
    assert len(dict(functions)) == len(functions)
    old_operator.restart()
    assert query(stack.database_url, FUNCTIONS) == functions
    # Both operators are at work, and the old one knows no `hosts`.
    unfinished += [job("narrow", runner, hosts=["b"]) for runner in RUNNERS]
    until(lambda: len(stack.sql("SELECT 1 FROM job WHERE protocol = 2 AND phase = 'Queued'")) == 3, "the new Jobs")
    old_operator.stop(signal.SIGTERM)
    unfinished += [job("plain", runner) for runner in RUNNERS]
    for runner in RUNNERS:
        stack.wait(f"plain-{runner}", phase="Queued")
        stack.wait(f"narrow-{runner}", phase="Queued")
    assert stack.sql("SELECT DISTINCT protocol FROM job WHERE starts_with(name, 'plain')") == [(1,)]

    for rte in old_rtes:
        rte.send(signal.SIGTERM)
    start_rtes()
    for runner in RUNNERS:
        stack.succeeded(f"narrow-{runner}")
    gate.open()
    for name in unfinished:
        stack.succeeded(name)
    assert [rte.popen.wait(60) for rte in old_rtes] == [0, 0, 0]
    until(lambda: "failed-inbound" in stack.troupe("history", "--failed").stdout, "the release's Jobs to be filed")
    assert {name: seen(name) for name in finished} == before
    past = {entry["name"]: entry for entry in json.loads(stack.troupe("history", "--host", "a", "-o", "json").stdout)}
    assert (past["done-localhost"]["mode"], past["done-localhost"]["tasks"][0]["result"]) == ("apply", "changed")
    for runner in RUNNERS:
        assert stack.troupe("rerun", f"failed-{runner}", "--failed").returncode == 0
        assert stack.log(f"running-{runner}").count("PLAY RECAP") == 1
    stack.output({"assert": {"that": "ratio is float"}}, dependsOn=[{"name": "done-localhost"}])

    # A sliced Job that the release has begun goes on as it began, with localhost in every slice.
    hosts = {"failed": "a b b", "retried": "a b b", "narrow": "b", "sliced": "a b localhost localhost"}
    kinds = ("done", "failed", "running", "retried", "sliced", "queued", "narrow", "plain")
    expected = [
        f"{kind}-{runner} {host}" for kind in kinds for runner in RUNNERS for host in hosts.get(kind, "a b").split()
    ]
    assert sorted((tmp_path / "ran").read_text().splitlines()) == sorted(expected)


@pytest.mark.long
def test_an_rte_of_the_release_gets_only_the_jobs_that_it_can_run(stack):
    old = released.install(stack.folder / "released")
    stack.start(0).add_rte(old("rte"))
    newer = stack.job(hosts=["localhost"])
    assert "hello" in stack.output()
    stack.wait(newer, phase="Queued", reason="RunnerOutdated")
    stack.add_rte()
    stack.succeeded(newer)


@pytest.mark.long
def test_the_last_releases_launches_facts_and_runs_go_on_after_the_upgrade(stack, tmp_path):
    old = released.install(stack.folder / "released", released.LAST_RELEASE)
    old_operator, old_rte = stack.add_operator(old("operator")), stack.add_rte(old("rte"))
    stack.await_replicas(1)
    team, gate = Team(stack, stack.user_env), Gate(tmp_path)
    kim, previewing = team.approver("kim"), team.template(approval={"preview": True})
    deploy = team.template({"set_stats": {"data": {"backup": 41}}}, gate.task, {"fail": {}})
    rollback = team.template(say("restore {{ backup }}"))
    flow = team.template(
        steps=[step("go", None), step("deploy", deploy, "go"), step("back", rollback, "deploy Failed")]
    )
    finished, running, previewed = team.launch(team.template()), team.launch(flow), team.launch(previewing)
    stack.output({"set_fact": {"word": "cached", "cacheable": True}}, factCache="facts")
    team.at_gate(running, "go")
    kim.decide(running, "go")
    team.at_gate(previewed, previewing)
    team.outcome(finished)
    gate.reached()

    stack.add_operator().ready()
    old_operator.stop(signal.SIGTERM)
    assert "hello" in stack.output()  # Only the old RTE is there to run it.
    stack.add_rte()
    stack.await_replicas(2)
    old_rte.send(signal.SIGTERM)
    gate.open()
    ended = team.outcome(running)
    assert phases(ended) == {"go": "Succeeded", "deploy": "Failed", "back": "Succeeded"}, ended["steps"]
    assert "restore 41" in team.troupe("logs", f"launch/{running}") and gate.entries == 1
    assert "hello" in team.troupe("logs", f"launch/{finished}")
    assert "cached" in stack.output(say("{{ word }}"), factCache="facts")

    kim.decide(previewed, previewing)
    assert team.outcome(previewed)["reason"] == "PreviewOutdated"
    team.at_gate(resumed := team.launch(previewing, resumes={"name": previewed}), previewing)
    kim.decide(resumed, previewing)
    assert team.outcome(resumed)["phase"] == "Succeeded"
