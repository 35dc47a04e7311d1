"""Tests that a Job behaves the same on an RTE in each mode: database, outbound socket and inbound socket."""

import pytest

from hack.processes import until
from tests.support.plays import BlockingTask, local_hosts, playbook, processes_naming, say, shell
from tests.support.stack import Stack


@pytest.fixture(scope="module", params=["database", "outbound", "inbound"])
def pool(servers, request):
    with Stack.open(servers) as opened:
        yield opened.start_in(request.param)


def conditions(status):
    return {condition["type"]: condition["status"] for condition in status["conditions"]}


def test_success_shows_in_status_conditions_and_events(pool):
    name = pool.job(say("{{ word }}"), shell("true"), {"set_stats": {"data": {"answer": 42}}}, vars={"word": "ahoy"})
    status = pool.succeeded(name)
    assert conditions(status) == {"Complete": "True"}
    assert status["hosts"] == {"total": 1, "ok": 1, "changed": 1, "failed": 0, "unreachable": 0}
    assert (status["attempts"], status["observedGeneration"], status["outputs"]) == (1, 1, {"answer": 42})
    assert (
        status["replica"].startswith("rte-") and status["queueTime"] <= status["startTime"] <= status["completionTime"]
    )
    assert '"msg": "ahoy"' in (log := pool.log(name)) and "PLAY RECAP" in log
    assert until(lambda: pool.event_reasons(name), "the Event") == ["Succeeded"]


def test_a_failure_shows_in_status_and_conditions(pool):
    status, _ = pool.run({"name": "Break", "fail": {"msg": "oh no"}})
    assert (status["phase"], status["reason"]) == ("Failed", "TaskFailed")
    assert "'Break'" in status["message"] and "oh no" in status["message"]
    assert conditions(status) == {"Failed": "True", "Stalled": "True"}


def test_options_reach_ansible(pool):
    report = "{{ inventory_hostname }} {{ ansible_check_mode }} {{ ansible_diff_mode }} {{ ansible_forks }} {{ ansible_verbosity }}"
    tasks = say(report + " {{ lookup('env', 'COLOUR') }}", tags=["a"]), say("wrong", tags=["a", "b"]), say("wrong")
    options = {
        "check": True,
        "diff": True,
        "forks": 7,
        "verbosity": 1,
        "tags": ["a"],
        "skipTags": ["b"],
        "limit": "two",
    }
    log = pool.output(*tasks, inventory=local_hosts("one", "two"), env=[{"name": "COLOUR", "value": "red"}], **options)
    assert "two True True 7 1 red" in log and "wrong" not in log and "[one]" not in log


def test_vars_are_data_unless_templating_is_asked_for(pool):
    values = {
        "a": "{{ 6 * 7 }}",
        "deep": [{"b": "{{ 6 * 7 }}"}],
        "text": "007",
        "yes": "no",
        "big": 1e20,
        "nothing": None,
    }
    task = {"set_stats": {"data": {key: f"{{{{ {key} }}}}" for key in values}, "aggregate": False}}
    assert pool.succeeded(pool.job(task, vars=values))["outputs"] == values
    assert pool.succeeded(pool.job(task, vars=values, templateVars=True))["outputs"]["deep"] == [{"b": 42}]


@pytest.mark.parametrize("ending", ["abort", "delete", "timeout"])
def test_the_whole_process_tree_ends(pool, tmp_path, ending):
    gate, daemon = BlockingTask(tmp_path), BlockingTask(tmp_path, "daemon")
    escape = shell(f"setsid sh -c '{daemon.task['raw']}' </dev/null >/dev/null 2>&1 &")
    timeout = {"timeoutSeconds": 5} if ending == "timeout" else {}
    name = pool.job(say("before"), escape, gate.task, shell(f"touch {tmp_path}/marker"), **timeout)
    gate.reached()
    daemon.reached()
    if ending == "delete":
        pool.delete(name)
        until(lambda: not processes_naming(str(tmp_path)) and not pool.workspaces(), "the tree to end")
    else:
        if ending == "abort":
            pool.patch(name, abort=True)
        status = pool.ended(name)
        expected = {"abort": ("Aborted", "Aborted"), "timeout": ("Failed", "TimedOut")}[ending]
        assert (status["phase"], status["reason"]) == expected
        assert "before" in pool.log(name)
    assert processes_naming(str(tmp_path)) == [] and pool.workspaces() == []
    assert not (tmp_path / "marker").exists()


def test_playbooks_inherit_none_of_the_rtes_settings(pool, tmp_path):
    pool.output(shell(f"env >{tmp_path}/env"))
    names = {line.partition("=")[0] for line in (tmp_path / "env").read_text().splitlines()}
    assert {"PATH", "HOME"} <= names
    assert not [
        name for name in names if name.startswith(("RTE_", "DATABASE", "ENCRYPTION", "PORT", "APP_", "TLS_", "PYTEST"))
    ]


def test_a_nul_is_visibly_replaced_and_nothing_else_is_lost(pool):
    nul = shell(r"printf 'a\0b'; exit 1", ignore_errors=True, register="odd")
    stats = {"set_stats": {"data": {"odd": "{{ odd.stdout }}"}}}
    status, log = pool.run(
        say("before it"), nul, say("x", name="named {{ odd.stdout }}"), stats, {"fail": {"msg": "{{ odd.stdout }}"}}
    )
    assert status["outputs"] == {"odd": "a␀b"} and status["message"].endswith("a␀b")
    assert [log.count(text) for text in ('"before it"', "TASK [named a␀b]", "PLAY RECAP")] == [1, 1, 1]


def test_secrets_arrive_and_are_masked(pool, tmp_path):
    reference = pool.secret("pin", {"pin": "correct-horse"})
    log = pool.output(
        say("is {{ pin }}"), shell(f"echo {{{{ pin }}}} >{tmp_path}/pin"), varsFrom=[{"secretRef": reference}]
    )
    assert "is ********" in log and (tmp_path / "pin").read_text() == "correct-horse\n"


def test_slices_locks_and_retries_work_together(pool, tmp_path):
    once = shell(
        f"echo {{{{ inventory_hostname }}}} >>{tmp_path}/ran; [ {{{{ inventory_hostname }}}} != c ] || ! mkdir {tmp_path}/c"
    )
    control = {"slices": {"size": 2, "parallel": 2}, "locks": ["one"], "retry": {"maxRetries": 1, "backoffSeconds": 0}}
    status = pool.succeeded(pool.job(once, inventory=local_hosts(*"abcd"), **control))
    assert sorted((tmp_path / "ran").read_text().split()) == [*"abccd"]
    assert (status["attempts"], status["hosts"]["ok"], status["slices"]["succeeded"]) == (2, 4, 2)


def test_git_and_ssh_work(pool, git, sshd):
    commit = git.commit("project", {"site.yml": playbook(shell("true"))["inline"]})
    login = {"sshSecretRef": pool.secret("login", sshd.login())}
    name = pool.job(
        source=git.source("project"), playbook={"path": "site.yml"}, inventory=sshd.inventory(), credentials=login
    )
    assert pool.succeeded(name)["revision"] == commit
