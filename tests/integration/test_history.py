"""Tests `troupe history`, `troupe hosts`, purging, fact caches and a full database, with the real programs.

`team` runs the command as a namespace's owner. `pool` is a shared operator with its replicas, and `stack` a fresh one.
"""

import csv
import io
import json

import pytest

from hack.processes import fetch, until
from tests.support.launching import Team, step
from tests.support.plays import BlockingTask, local_hosts, playbook, say, shell
from tests.support.stack import Stack
from troupe_core import LOG_KEY_HEADER
from troupe_core.api.history import History
from troupe_core.values.sizes import format_quantity

long = pytest.mark.long


def run_json(person, *arguments):
    done = person.result(*arguments, "-o", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def history_names(person, *arguments):
    return [entry["name"] for entry in run_json(person, "history", *arguments)]


def test_a_deleted_job_is_in_history_with_its_output_and_who_ran_it(team, tmp_path):
    (tmp_path / "site.yml").write_text(playbook(say("hello", changed_when=True, name="=1+1"))["inline"])
    team.troupe("run", tmp_path / "site.yml", "-i", "web9,", "-c", "local", "--name", "gone", "--ttl", "1s")
    until(lambda: not team.get("gone"), "the TTL")
    assert "hello" in team.troupe("logs", "gone")
    assert ["Created", "by:", "owner"] in map(str.split, team.troupe("get", "gone").splitlines())
    (row,) = csv.DictReader(
        io.StringIO(team.result("history", "--host", "web9", "--since", "1h", "--changed", "-o", "csv").stdout)
    )
    assert [row[name] for name in ("name", "by", "deleted", "task", "module")] == [
        "gone",
        "owner",
        "True",
        "'=1+1",
        "debug",
    ]


@long
def test_history_selects_jobs_and_launches_and_a_purge_needs_more_than_reading(pool, team):
    desk, labelled = team.launcher("desk"), {"labels": {"env": "prod"}}
    inner = team.template(say("{{ word }}", changed_when=True), parameters=[{"name": "word"}])
    flow = team.template(parameters=[{"name": "word"}], steps=[step("a", inner)])
    desk.outcome(launch := desk.launch(flow, {"word": "leaked"}))
    (job,) = (one["metadata"]["name"] for one in team.jobs_of(launch))
    team.ended(failed := team.job({"fail": {}}, metadata=labelled))
    assert history_names(team, "--by", "desk") == history_names(team, "--template", flow, "--changed") == [job, launch]
    assert history_names(team, "--template", inner) == [job] and history_names(team, "--failed") == history_names(
        team, "-l", "env=prod"
    ) == [failed]
    assert history_names(team, "--limit", 1) == [failed] and history_names(team, "--since", "2999-01-01") == []
    assert "forbidden" in desk.troupe("history", code=1)

    team.delete(launch, "launches")
    assert "leaked" in team.troupe("logs", f"launch/{launch}") and 'word = "leaked"' in team.troupe(
        "get", f"launch/{launch}"
    )
    rules = [{"apiGroups": ["troupe.run"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    team.create("Role", "reader", "rbac.authorization.k8s.io/v1", rules=rules)
    reader = team.bind("reader", "reader", "Role").await_right("get", "histories")
    assert "takes the right to patch" in reader.troupe("history", "purge", f"launch/{launch}", code=1)
    assert f"purge launch/{launch}" in team.troupe("history", "purge", job, code=1)
    for target in (f"launch/{launch}", failed):
        team.troupe("history", "purge", target)
        assert "there is no" in team.troupe("logs", target, code=1)
    assert not {launch, job, failed} & {*history_names(team)}
    assert "leaked" not in str(pool.sql("SELECT l::text FROM launch l UNION ALL SELECT j::text FROM job j"))


@long
def test_a_purge_erases_its_text_from_events_and_from_launches_that_resumed_it(pool, team, tmp_path):
    leak, gate = "{{ 'LEAKED' | lower }}-77", BlockingTask(tmp_path)
    leaky = team.template({"set_stats": {"data": {"token": leak}}}, {"fail": {"msg": leak}})
    last = team.template({"set_stats": {"data": {"own": "kept"}}}, shell(f"test -e {tmp_path}/fixed"), gate.task)
    flow = team.template(steps=[step("a", leaky, continueOnFailure=True), step("b", last, "a Always")])
    team.outcome(first := team.launch(flow))
    team.outcome(archived := team.launch(flow, resumes={"name": first}))
    ended = team.launch(flow, resumes={"name": archived})
    assert "leaked-77" in str(team.outcome(ended))
    (tmp_path / "fixed").touch()
    running = team.launch(flow, resumes={"name": ended})
    gate.reached()
    team.delete(archived, "launches")

    team.troupe("history", "purge", f"launch/{first}")
    everything = [team.list(plural) for plural in ("events", "launches", "jobs")]
    assert "leaked-77" not in str(everything) + team.troupe("get", f"launch/{archived}", "-o", "json")
    assert "TaskFailed" in team.event_reasons(first)
    assert team.get(ended, "launches")["status"]["outputs"] == {"own": "kept"}
    assert "[b] PLAY RECAP" in team.troupe("logs", f"launch/{ended}")
    gate.open()
    assert team.outcome(running)["phase"] == "Succeeded"
    assert "leaked-77" not in str([team.list("launches"), pool.sql("SELECT l::text FROM launch l")])


@long
def test_drift_stays_until_its_own_playbook_is_applied_even_after_an_edit(team, tmp_path):
    def run(name, task, *flags):
        (tmp_path / name).write_text(playbook(task)["inline"])
        team.troupe("run", tmp_path / name, "-i", "dweb1,", "-c", "local", *flags)
        return team.troupe("hosts", "--drifted")

    run("config.yml", say("first", changed_when=True), "--check", "--name", "found")
    assert "in found" in run("other.yml", say("unrelated"), "--check")
    assert "dweb1" not in run("config.yml", say("edited", changed_when=True))


@long
def test_the_drift_example_finds_drift_and_sets_its_gauge(pool, team):
    team.apply("drift.yaml")
    team.troupe("trigger", "drift")
    (drifted,) = run_json(team, "hosts", "--drifted")
    assert (drifted["host"], drifted["last_change"]) == ("web1", None) and drifted["system"]
    shown = team.troupe("history", "--host", "web1")
    assert (
        "would change: Set the message of the day (ansible.builtin.copy, " in shown and "+Managed by Ansible" in shown
    )
    assert pool.operator.metrics()[f'troupe_cronjob_drifted_hosts{{cronjob="drift",namespace="{pool.namespace}"}}'] == 1
    before = history_names(team)
    team.delete("default", "histories")
    team.wait("default", "histories", log=bool)
    assert history_names(team) == before


@long
@pytest.mark.parametrize("mode", ["database", "outbound", pytest.param("inbound", marks=pytest.mark.endurance)])
def test_facts_and_history_stay_in_their_namespace_in_each_runner_mode(servers, stack, mode):
    with Stack.open(servers) as other:
        stack.start_in(mode, operator={"WATCH_NAMESPACES": other.namespace})
        stack.patch("localhost" if mode == "database" else mode, "runners", allowedNamespaces=[other.namespace])
        spec = {"factCache": "fleet", "inventory": local_hosts("a", "b"), "slices": {"size": 1}}
        stack.output({"set_fact": {"cacheable": True, "rack": "rack-{{ inventory_hostname }}"}}, **spec)
        recall = {"set_stats": {"data": {"racks": ["{{ rack | default('none') }}"]}}}
        assert stack.succeeded(stack.job(recall, **spec))["outputs"] == {"racks": ["rack-a", "rack-b"]}
        assert other.succeeded(other.job(recall, name="theirs", **spec))["outputs"] == {"racks": ["none", "none"]}

        Team(stack, stack.user_env).troupe("history", "clear-facts", "fleet")
        assert stack.succeeded(stack.job(recall, **spec))["outputs"] == {"racks": ["none", "none"]}

        ours = History(stack.get("default", "histories"))
        other.patch("default", "histories", {"annotations": ours.metadata.annotations})
        their_key = other.wait("default", "histories", log=bool)["log"]["key"]
        assert fetch(f"{stack.log_url}/histories/{ours.archive}/entries", headers={LOG_KEY_HEADER: their_key})[0] == 403
        until(
            lambda: (
                "theirs" in (printed := stack.troupe("-n", other.namespace, "history").stdout)
                and "job-1" not in printed
            ),
            "their history",
        )


@pytest.mark.endurance
@long
def test_a_database_that_fills_drops_archived_output_and_then_holds_new_jobs(stack, tmp_path):
    stack.start()
    team, gate = Team(stack, stack.user_env), BlockingTask(tmp_path)
    megabytes = shell("head -c 1000000 /dev/urandom | base64 -w 100", register="it"), say("{{ it.stdout }}")
    running = stack.job(say("before"), gate.task, say("after"))
    gate.reached()
    archived, *kept = finished = [stack.job(*megabytes) for _ in range(6)]
    whole = {name: stack.succeeded(name) and stack.log(name) for name in finished}
    stack.delete(archived)
    until(lambda: stack.sql("SELECT count(DISTINCT job_id) FROM event") == [(1,)], "the output to be compressed")
    stack.sql("VACUUM FULL event, learned")
    stack.operator.env["LEDGER_SIZE"] = format_quantity(stack.sql("SELECT pg_database_size(current_database())")[0][0])
    stack.operator.restart()

    until(lambda: "OutputDropped" in stack.event_reasons("default"), "the archived output to go")
    assert "the database was nearly full" in team.troupe("logs", archived) and archived in history_names(team)
    waiting = stack.job()
    assert "new Jobs wait" in stack.wait(waiting, phase="Pending", reason="LedgerFull")["message"]
    assert "new Jobs wait" in team.troupe("doctor", code=1)
    metrics = stack.operator.metrics()
    assert metrics["troupe_ledger_bytes"] > 0.9 * metrics["troupe_ledger_limit_bytes"]
    gate.open()
    stack.succeeded(running)
    assert "before" in stack.log(running) and "after" in stack.log(running)
    assert all(stack.log(name) == whole[name] for name in kept)

    for name in kept[:-1]:
        stack.delete(name)
    stack.succeeded(waiting)
    assert stack.log(kept[-1]) == whole[kept[-1]] and "space" in team.troupe("doctor")
