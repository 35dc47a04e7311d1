"""Tests that a Job runs once and keeps its whole output when the link between its RTE and the database fails.

An RTE reaches the database directly, or through an outbound or inbound WebSocket to the operator. A "tap" is a proxy on
that link, which cuts the connection after a chosen call has been delivered and before its reply arrives.
"""

import random
import re
from urllib.parse import urlsplit

import pytest

from hack.processes import until
from tests.support.plays import BlockingTask, say, shell
from tests.support.taps import DatabaseTap, SocketTap


def start_tapped(stack, mode):
    """Starts an operator and one RTE whose link goes through a tap, and returns the tap."""
    if mode == "database":
        port = urlsplit(stack.database_url).port
        tap = stack.balancer(port, kind=DatabaseTap)
        stack.start(DATABASE_URL=stack.database_url.replace(f":{port}/", f":{tap.port}/") + "?sslmode=disable")
    elif mode == "outbound":
        tap = SocketTap(stack, stack.socket_service.port)
        stack.start_in(mode, APP_URL=f"https://127.0.0.1:{tap.port}")
    else:
        stack.rte = stack.add_inbound()
        tap = SocketTap(stack, stack.inbound_service.port)
        stack.declare_socket_runner(mode, url=f"https://127.0.0.1:{tap.port}")
        stack.start(0).await_replicas(1, mode)
    return tap


@pytest.mark.long
@pytest.mark.parametrize("mode", ["database", "outbound", pytest.param("inbound", marks=pytest.mark.endurance)])
def test_lost_replies_neither_repeat_a_job_nor_harm_its_log(stack, tmp_path, mode):
    tap, chance = start_tapped(stack, mode), random.Random(mode)
    steps = [step for number in range(4) for step in (say(f"step {number}"), shell("sleep 0.2"))]
    for number in range(2):
        tap.cuts.planned += [("claim", 0), ("append", chance.randrange(2)), ("finish", 0)]
        name = stack.job(shell(f"echo {number} >>{tmp_path}/ran"), *steps)
        assert stack.succeeded(name)["attempts"] == 1
        until(lambda: not tap.cuts.planned and stack.rte.metrics()["troupe_rte_running"] == 0, "every cut to be made")
        log = stack.log(name).replace(f"Waiting for a free slot on RTE {stack.status(name)['runner']}\n", "")
        assert re.findall(r"step (\d)", log) == [*"0123"] and log.count("TASK [") == 9 and log.count("PLAY RECAP") == 1
    assert (tmp_path / "ran").read_text() == "0\n1\n"


@pytest.mark.long
def test_a_kept_spool_delivers_a_result_after_the_rtes_own_restart(stack, tmp_path):
    stack.start_in("outbound")
    gate = BlockingTask(tmp_path)
    name = stack.job(gate.task, say("said while cut off"))
    gate.reached()
    stack.socket_service.close()
    gate.open()
    until(lambda: list(stack.state.glob("*/spool-v1/*/finish")), "the result to be spooled")
    stack.rte.stop()
    stack.socket_service.listen()
    stack.rte.start()
    stack.succeeded(name)
    assert stack.log(name).count("said while cut off") == 1 and gate.entries == 1
