"""Tests RTEs that reach the database through a WebSocket to the operator, which either side may dial.

The tests cover which RTE gets the Jobs, what happens when either side goes away, and how bad messages are refused.
"""

import asyncio
import json
import signal

import aiohttp
import pytest

from hack.certificates import write_certificate
from hack.processes import fetch, until
from tests.support.database import Replica, lines
from tests.support.plays import BlockingTask, say
from tests.support.rte_sockets import UNKNOWN_RUNNER, create_join_token, open_as_rte, open_socket, try_to_connect
from tests.support.stack import TOKEN, Stack
from tests.support.taps import ConnectProxy
from troupe_core.protocol import wire
from troupe_core.protocol.link import PROTOCOL, Batch


@pytest.fixture(scope="module")
def pool(servers):
    """An operator, an inbound RTE with one slot, and an outbound Runner `rogue`, whose RTE a test can play."""
    with Stack.open(servers) as opened:
        opened.declare_socket_runner("outbound", "rogue", default=False)
        yield opened.start_in("inbound", RTE_MAX_JOBS=1)


@pytest.mark.parametrize("mode", ["outbound", pytest.param("inbound", marks=pytest.mark.endurance)])
@pytest.mark.long
def test_a_second_rte_takes_over_while_the_first_drains(stack, tmp_path, mode):
    first = stack.start_in(mode, RTE_MAX_JOBS=1, RTE_DRAIN_SECONDS=600).rte
    gate = BlockingTask(tmp_path)
    old = stack.job(gate.task, say("the end"))
    gate.reached()
    stack.wait(new := stack.job(), phase="Queued")
    until(lambda: stack.log(new) == f"Waiting for a free slot on RTE {mode}\n", "the waiting line")
    first.send(signal.SIGTERM)
    second = stack.add_outbound() if mode == "outbound" else stack.add_inbound()
    assert stack.succeeded(new)["replica"].endswith(str(second.port))
    stack.socket_service.cut()
    stack.inbound_service.cut()
    gate.open()
    assert stack.succeeded(old)["replica"].endswith(str(first.port)) and "the end" in stack.log(old)
    assert first.popen.wait(60) == 0
    stack.output()


@pytest.mark.long
def test_the_newest_rte_gets_the_jobs_until_it_stops_while_the_older_stands_by(stack):
    first = stack.start_in("outbound", RTE_HEARTBEAT_SECONDS=0.5).rte
    second = stack.add_outbound()
    stack.wait("outbound", "runners", members=lambda members: len(members) == 2, readyReplicas=1)
    assert {stack.succeeded(stack.job())["replica"][-5:] for _ in range(3)} == {str(second.port)}
    beat = f"SELECT heartbeat_at FROM replica WHERE id LIKE '%{first.port}'"
    before = stack.sql(beat)
    until(lambda: stack.sql(beat) != before, "a heartbeat")
    assert "Standby" in stack.troupe("runners").stdout
    second.stop(signal.SIGTERM)
    assert stack.succeeded(stack.job())["replica"].endswith(str(first.port))


@pytest.mark.long
def test_a_disconnected_runner_is_not_removed_and_its_jobs_wait_an_extra_minute(stack):
    stack.start_in("outbound", operator={"RTE_QUEUE_MINUTES": 0.01, "RUNNER_EXPIRY_SECONDS": 0.1})
    stack.rte.stop()
    until(lambda: stack.runner_state("outbound") == "Disconnected", "the Runner's condition")
    name = stack.job()
    stack.wait(name, phase="Queued", reason="RunnerUnavailable")
    until(
        lambda: stack.sql("SELECT 1 FROM job WHERE slot_wait_since < now() - interval '3 seconds'"),
        "the plain limit to pass",
    )
    stack.sql("UPDATE job SET slot_wait_since = slot_wait_since - interval '1 minute'")
    assert stack.wait(name, phase="Failed")["message"] == (
        "no operator holds a socket to the RTE 'outbound' and it took no Job for 0.01 minutes (RTE_QUEUE_MINUTES): is it connected?"
    )
    assert stack.get("outbound", "runners")


@pytest.mark.parametrize("mode", [pytest.param("outbound", marks=pytest.mark.endurance), "inbound"])
@pytest.mark.long
def test_playbooks_outlive_their_operator_and_abort_arrives_through_another(stack, tmp_path, mode):
    stack.start_in(mode)
    gate, doomed = BlockingTask(tmp_path), BlockingTask(tmp_path, "doomed")
    name, aborted = stack.job(gate.task, say("the end")), stack.job(doomed.task)
    gate.reached()
    doomed.reached()
    stack.add_operator().ready()
    stack.operator.stop()
    gate.open()
    stack.succeeded(name)
    assert stack.log(name).count("the end") == 1
    # The abort goes straight into the database, as it would if an operator without the socket had seen it first.
    stack.sql("SELECT troupe_abort(id, 'aborted elsewhere') FROM job WHERE name = %s", aborted)
    assert stack.wait(aborted, seconds=15, phase="Aborted") and not doomed.waiting()


@pytest.mark.long
def test_certificates_are_verified_both_ways_and_a_proxy_is_honoured(stack):
    stranger, key = write_certificate(stack.folder, "stranger")
    stack.declare_socket_runner("outbound")
    stack.declare_socket_runner("inbound", default=False)
    inbound = stack.add_inbound(TLS_CERT_FILE=stranger, TLS_KEY_FILE=key)
    distrustful, proxy = stack.add_outbound(TLS_CA_FILE=stranger), ConnectProxy(stack)
    stack.add_outbound(HTTPS_PROXY=proxy.url, https_proxy=proxy.url, NO_PROXY="", no_proxy="")
    stack.start(0).output()
    assert f"127.0.0.1:{stack.socket_service.port}" in proxy.asked
    until(lambda: "CERTIFICATE_VERIFY_FAILED" in distrustful.output(), "the outbound RTE to refuse")
    until(lambda: "CERTIFICATE_VERIFY_FAILED" in str(stack.status("inbound", "runners")), "the operator to refuse")
    assert "connected to an operator" not in distrustful.output() + inbound.output()
    # The RTE's plain HTTP port must not offer the socket.
    assert fetch(f"{inbound.url}{wire.PATH}", headers={"Authorization": f"Bearer {TOKEN}"})[0] == 404

    async def dial_without_token():
        async with open_socket(f"https://127.0.0.1:{stack.inbound_service.port}", stranger, {}):
            pass

    with pytest.raises(wire.NotAcceptedError, match="401"):
        asyncio.run(dial_without_token())


def test_a_bad_message_closes_that_socket_with_a_reason_and_harms_no_other(pool, tmp_path):
    gate = BlockingTask(tmp_path)
    name = pool.job(gate.task)
    gate.reached()
    ((run, incarnation),) = pool.sql("SELECT id, incarnation FROM run WHERE state = 'running'")
    logged_before = len(pool.rte.output())
    forged = wire.AppendCall(id=1, body=Batch(run=run, incarnation=incarnation, first=1000, events=lines("forged")))
    beats = [
        wire.HeartbeatCall(id=2, body=Replica(None, "rogue", 1, 1, {}).identity).model_dump_json() for _ in range(2)
    ]

    async def closed_by(*texts):
        """Sends the texts as the rogue RTE, and returns the code and reason with which the operator closes."""
        async with open_as_rte(pool, "rogue") as socket:
            closing = asyncio.create_task(last_frame(socket))
            for text in texts:
                await asyncio.gather(socket.send_str(text), return_exceptions=True)
            return await closing

    async def last_frame(socket):
        while (frame := await socket.receive()).type == aiohttp.WSMsgType.TEXT:
            pass
        return frame.data, frame.extra

    assert asyncio.run(closed_by(forged.model_dump_json(), "{")) == (1008, "malformed message: json_invalid at ''")
    assert asyncio.run(closed_by('{"type": "claim", "id": 1}')) == (1008, "malformed message: missing at 'claim.body'")
    assert asyncio.run(closed_by(json.dumps({"v": PROTOCOL + 1, "type": "refused"}))) == (
        1008,
        f"wrong protocol version: this side speaks up to {PROTOCOL}",
    )
    assert asyncio.run(closed_by(*beats)) == (1008, "one socket speaks for one process")
    asyncio.run(closed_by(" " * (wire.MAX_MESSAGE_BYTES + 1)))
    until(lambda: "exceeds limit" in pool.operator.output(), "the reason")
    gate.open()
    pool.succeeded(name)
    assert "forged" not in pool.log(name) and "closed" not in pool.rte.output()[logged_before:]


def test_an_unknown_rte_cannot_join_by_default_even_with_a_join_token(pool):
    assert try_to_connect(pool, "new") == try_to_connect(pool, "new", join=create_join_token(pool)) == UNKNOWN_RUNNER
    assert {runner["metadata"]["name"] for runner in pool.list("runners")} == {"inbound", "rogue"}


@pytest.mark.long
def test_an_inbound_rte_and_its_runs_follow_a_runner_that_is_renamed(stack, tmp_path):
    stack.start_in("inbound")
    gate = BlockingTask(tmp_path)
    name = stack.job(gate.task, say("the end"))
    gate.reached()
    stack.delete("inbound", "runners")
    until(lambda: "the Runner was deleted" in stack.rte.output(), "the socket to close")
    stack.declare_socket_runner("inbound", "renamed")
    assert stack.succeeded(stack.job())["runner"] == "renamed"
    gate.open()
    assert stack.succeeded(name) and "the end" in stack.log(name)


def test_a_full_rte_answers_an_offer_with_refused(pool, tmp_path):
    gate = BlockingTask(tmp_path)
    pool.job(gate.task)
    gate.reached()

    async def offer():
        url, headers = f"https://127.0.0.1:{pool.inbound_service.port}", {"Authorization": f"Bearer {TOKEN}"}
        async with open_socket(url, pool.certificate, headers) as socket:
            await wire.send(socket, wire.Hint(type="offer"))
            types = (message.type async for message in wire.receive_messages(socket, wire.FROM_RTE))
            return await anext(one async for one in types if one in ("refused", "claim"))

    assert asyncio.run(offer()) == "refused"
    gate.open()


@pytest.mark.long
def test_an_rte_obeys_a_lease_that_is_shorter_than_it_asked_for(stack, tmp_path):
    stack.start_in(
        "outbound", operator={"SOCKET_LEASE_SECONDS": 4}, RTE_LEASE_SECONDS=86400, RTE_HEARTBEAT_SECONDS=3600
    )
    gate = BlockingTask(tmp_path)
    name = stack.job(gate.task, locks=["k"])
    until(lambda: stack.sql("SELECT 1 FROM job WHERE started_at < now() - interval '6 seconds'"), "a lease to pass")
    assert gate.waiting() and stack.status(name)["phase"] == "Running"
    stack.socket_service.close()
    until(lambda: not gate.waiting(), "the run to be fenced")
    assert stack.ended(name)["phase"] == "Abandoned"
