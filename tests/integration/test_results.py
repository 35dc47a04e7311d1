"""Tests what users see of a Job's result: the hosts and the progress in status, the `troupe` command, and very large output."""

import json
import re

import psutil
import pytest

from hack.processes import free_port
from tests.support.plays import BlockingTask, local_hosts, playbook, printing, say, shell


def test_each_host_gets_a_row_and_status_sums_them_up(pool):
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


def test_status_names_the_fields_that_were_too_large_and_are_truncated(pool):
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


def test_status_shows_how_far_a_job_is_and_the_profile_where_its_time_went(pool, tmp_path):
    gate, pin = BlockingTask(tmp_path), pool.secret("progress-pin", {"pin": "masked-word"})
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


def test_rerun_failed_is_refused_if_the_job_has_no_host_results(pool):
    name = pool.job(playbook={"inline": "- hosts: all\n  task: []\n"})
    pool.ended(name)
    assert (
        "are not known; without --failed, troupe rerun runs all its hosts"
        in pool.troupe("rerun", name, "--failed").stderr
    )


def test_get_logs_and_rerun_name_hosts_and_tasks(pool):
    inventory = {"inline": json.dumps({"all": {"hosts": {"Web Server 1": None, "db": None}}})}
    name = pool.job(
        say("hi", name="greet"),
        {"name": "break", "fail": {"msg": "no room"}, "when": "inventory_hostname != 'db'"},
        inventory=inventory,
    )
    pool.ended(name)
    assert "Web Server 1: failed at 'break' (inline-playbook.yml:7): no room" in pool.troupe("get", name).stdout
    hosts = json.loads(pool.troupe("get", name, "-o", "json").stdout)["hosts"]
    assert {row["host"]: row["message"] for row in hosts} == {"Web Server 1": "no room", "db": None}
    assert pool.troupe("logs", name, "--host", "db").stdout.splitlines()[::4] == ["TASK [greet]", "TASK [break]"]
    copy = json.loads(pool.troupe("rerun", name, "--failed", "-o", "json").stdout)
    assert (copy["status"]["failedHosts"], copy["status"]["hosts"]["total"]) == (["Web Server 1"], 1)
