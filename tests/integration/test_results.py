"""Host results, runs without hosts, prompts, and output at its limits."""

import re

import psutil
import pytest

from hack.processes import free_port
from tests.support.plays import Gate, local_hosts, playbook, printing, say, shell


def plays(*parts):
    return {"inline": "".join(part["inline"] for part in parts)}


def test_a_row_for_each_host(pool):
    inventory = local_hosts("fine", "broken", "changes")
    inventory["inline"] += f"away ansible_host=127.0.0.1 ansible_port={free_port()}\n"
    tasks = (
        shell("true", changed_when="inventory_hostname == 'changes'"),
        {"fail": {}, "when": "inventory_hostname == 'broken'"},
    )
    name = pool.job(*tasks, inventory=inventory)
    status = pool.ended(name)
    assert status["hosts"] == {"total": 4, "ok": 2, "changed": 1, "failed": 1, "unreachable": 1}
    assert status["failedHosts"] == ["away", "broken"] and status["message"].startswith(
        "1 host failed and 1 is unreachable: task 'fail' failed on broken: Failed as requested from task; host away is"
    )
    rows = {row["host"]: (row["result"], row["ok"], row["skipped"]) for row in pool.read(name, "hosts")["hosts"]}
    assert rows == {
        "away": ("unreachable", 0, 0),
        "broken": ("failed", 1, 0),
        "changes": ("ok", 1, 1),
        "fine": ("ok", 1, 1),
    }


def test_rescued_and_ignored_failures_are_no_failure(pool):
    rescued = {"block": [{"fail": {}}], "rescue": [say("rescued")]}
    assert pool.succeeded(pool.job(rescued, {"fail": {}, "ignore_errors": True}))["hosts"]["ok"] == 1


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"playbook": playbook(say("x"), hosts="misspelt")}, "NoHostsMatched"),
        ({"inventory": local_hosts("one"), "limit": "other"}, "NoHostsMatched"),
        ({"inventory": {"inline": "[web\n= oops"}}, "InventoryError"),
    ],
)
def test_a_run_without_hosts_fails_unless_that_is_allowed(pool, spec, reason):
    assert pool.run(**spec)[0]["reason"] == reason
    pool.output(**spec, allowNoHosts=True)


def test_an_optional_play_without_hosts_is_no_failure(pool):
    assert "ran" in pool.output(playbook=plays(playbook(say("ran")), playbook(say("x"), hosts="optional")))


def test_nothing_waits_on_a_prompt(pool):
    assert "after" in pool.output({"pause": {}}, say("after"))
    asks = playbook(say("got {{ answer }}"), vars_prompt=[{"name": "answer"}])
    status, log = pool.run(playbook=asks)
    assert status["phase"] == "Failed" and "vars_prompt asks for 'answer'" in status["message"] and "None" not in log
    assert "got given" in pool.output(playbook=asks, vars={"answer": "given"})
    assert "got usual" in pool.output(
        playbook=playbook(say("got {{ answer }}"), vars_prompt=[{"name": "answer", "default": "usual"}])
    )


def test_status_says_when_it_is_cut(pool):
    status = pool.succeeded(pool.job({"set_stats": {"data": {"large": "{{ 'x' * 70000 }}"}}}))
    assert status["truncated"] == ["outputs"] and "outputs" not in status
    status, _ = pool.run({"fail": {"msg": "{{ 'y' * 5000 }}"}}, inventory={"inline": "host[001:101]"}, forks=20)
    assert (status["truncated"], len(status["failedHosts"]), status["hosts"]["failed"]) == (["failedHosts"], 100, 101)
    assert status["message"].endswith("y [cut]")


def peak_memory(process):
    with open(f"/proc/{process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) * 1024


def test_a_hundred_thousand_lines_come_back_whole_and_in_order(pool):
    name = pool.job(**printing(pool, 100_000))
    pool.succeeded(name)
    log = pool.troupe("logs", name).stdout
    assert len(log) > 10**7 and log.count("PLAY RECAP") == 1
    assert re.findall(r"^line (\d+) \.{110}$", log, re.MULTILINE) == [str(number) for number in range(100_000)]


@pytest.mark.endurance
def test_fifty_megabytes_from_one_task_are_whole_and_cost_the_rte_little(pool):
    secret = [{"secretRef": pool.secret("repeated", {"word": "needle-in-the-hay"})}]
    before = psutil.Process(pool.rte.pid).memory_info().rss
    large, small = pool.job(say("{{ ('x' * 49983 ~ word) * 1000 }}"), varsFrom=secret), pool.job(say("small"))
    pool.succeeded(small)
    pool.succeeded(large)
    assert ("x" * 49983 + "********") * 1000 in pool.log(large) and '"small"' in pool.log(small)
    assert peak_memory(pool.rte) - before < 30 * 2**20


def test_output_past_the_limit_is_cut_with_a_marker_and_keeps_its_recap(stack):
    stack.start(RTE_OUTPUT_SIZE="1Mi", RTE_SPOOL_SIZE="64Ki")
    log = stack.output(**printing(stack, 20_000))
    assert (
        log.count("[output cut: it passed 1Mi (RTE_OUTPUT_SIZE)]") == 1
        and "PLAY RECAP" in log
        and len(log) < 1.1 * 2**20
    )
    numbers = re.findall(r"^line (\d+)", log, re.MULTILINE)
    assert numbers == [str(number) for number in range(len(numbers))] and len(numbers) > 8000


def test_status_shows_how_far_a_job_is_and_the_profile_where_its_time_went(pool, tmp_path):
    gate, pin = Gate(tmp_path), pool.secret("progress-pin", {"pin": "masked-word"})
    waiting = gate.task | {"name": "Wait for {{ pin }}", "when": "inventory_hostname == 'c'"}
    failing = {"fail": {}, "when": "inventory_hostname == 'a'"}
    name = pool.job(
        playbook=playbook(failing, waiting, name="Patch"), inventory=local_hosts(*"abcd"), varsFrom=[{"secretRef": pin}]
    )
    shown = pool.wait(name, progress=lambda now: now and now["done"] == 2 and "Wait" in now["task"])["progress"]
    assert (shown["play"], shown["task"], shown["total"]) == ("Patch", "Wait for ********", 3)
    assert re.search(r"2/3 hosts .* 'Wait for \*{8}'", pool.troupe("get").stdout)
    gate.open()
    assert "progress" not in pool.ended(name)
    slowest = pool.troupe("get", name, "--profile").stdout.splitlines()[1].split()
    assert slowest[1:6] == ["Wait", "for", "********", "3", "c"]
