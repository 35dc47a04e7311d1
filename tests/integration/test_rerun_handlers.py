"""If an RTE dies after a task has notified a handler, `troupe rerun` of the Job still runs that handler."""

import json

import pytest

from hack.processes import until
from tests.support.plays import BlockingTask, local_hosts, playbook, shell
from tests.support.stack import QUICK_LEASE


@pytest.mark.long
def test_a_whole_rerun_runs_the_handler_that_was_pending_when_the_rte_died(stack, tmp_path):
    stack.start(**QUICK_LEASE)
    gate = BlockingTask(tmp_path)
    install = shell(f"test -e {tmp_path}/conf || (touch {tmp_path}/conf; echo new)")
    install |= {"register": "conf", "changed_when": "'new' in conf.stdout", "notify": "restart"}
    handlers = [shell(f"echo restarted >>{tmp_path}/restarts") | {"name": "restart"}]
    plays = playbook(install, gate.task | {"name": "wait"}, handlers=handlers)
    name = stack.job(playbook=plays, inventory=local_hosts("a"))
    gate.reached()
    stack.wait(name, phase="Running")
    until(lambda: [row["task"] for row in stack.read(name, "hosts")["hosts"]] == ["wait"], "the change to be stored")
    stack.rte.stop()
    stack.add_rte()
    assert stack.ended(name)["phase"] == "Abandoned"
    gate.open()
    stack.rtes[-1].ready()
    copy = json.loads(stack.troupe("rerun", name, "-o", "json").stdout)
    assert (copy["spec"]["changesFrom"]["name"], copy["status"]["phase"]) == (name, "Succeeded")
    assert (tmp_path / "restarts").read_text() == "restarted\n"
    again = json.loads(stack.troupe("rerun", copy["metadata"]["name"], "--dry-run", "-o", "json").stdout)
    assert "changesFrom" not in again["spec"]
