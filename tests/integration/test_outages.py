"""Tests the operator when the API server is unavailable or silent, when keys rotate, and under sudden load."""

import contextlib
import signal
import socket

import pytest

from hack.processes import fetch, until
from tests.bench.usage import peak_memory
from tests.support.plays import BlockingTask, printing, say, shell
from tests.support.release import memory_limit
from tests.support.stack import QUICK_LEASE, TOKEN
from tests.support.taps import Blackhole
from troupe_core import LOG_KEY_HEADER
from troupe_operator.http.logs import MAX_READERS


def start_behind_proxy(stack, **settings):
    proxy = stack.balancer(int(stack.api.address.rpartition(":")[2]), kind=Blackhole)
    kubeconfig = stack.api.write_kubeconfig(
        stack.folder / "proxied", stack.namespace, server=f"https://127.0.0.1:{proxy.port}"
    )
    stack.start(operator={"KUBECONFIG": kubeconfig} | settings)
    return proxy


@pytest.mark.endurance
@pytest.mark.timeout(300)
def test_status_catches_up_after_the_api_server_was_away_for_two_minutes(stack, tmp_path):
    proxy, gate = start_behind_proxy(stack), BlockingTask(tmp_path)
    name = stack.job(gate.task, say("the end"))
    stack.wait(name, phase="Running")
    proxy.close()
    gate.open()
    late = stack.job()
    # The outage lasts longer than kopf's own retries, which end after 54 seconds.
    outage = "SELECT 1 FROM job WHERE phase = 'Succeeded' AND finished_at < now() - interval '2 minutes'"
    until(lambda: stack.sql(outage), "the outage to last", 200, pause=2)
    assert stack.operator.alive and stack.status(name)["phase"] == "Running"
    proxy.listen()
    stack.succeeded(name)
    stack.succeeded(late)
    assert gate.entries == 1 and "the end" in stack.log(name)


@pytest.mark.long
def test_a_watch_that_goes_silent_is_reopened(stack):
    proxy = start_behind_proxy(stack, WATCH_TIMEOUT_SECONDS=2)
    stack.output()
    proxy.swallow()
    name = stack.job()
    # The list of windows meets silent connections too, and must not wait for the client's time-out of a minute.
    until(lambda: stack.sql("SELECT 1 FROM job WHERE name = %s AND phase = 'Succeeded'", name), "the Job to run", 50)


def log_in(stack, account):
    """Writes a kubeconfig for a new account with all rights in the stack's namespace."""
    token = stack.api.account(stack.namespace, account)
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": account}],
    }
    stack.api.call(
        "POST",
        f"/apis/rbac.authorization.k8s.io/v1/namespaces/{stack.namespace}/rolebindings",
        {"metadata": {"name": account}, **binding},
    )
    return stack.api.write_kubeconfig(stack.folder / "rotating", stack.namespace, token)


@pytest.mark.long
def test_a_rotated_api_token_is_picked_up(stack):
    stack.start(operator={"KUBECONFIG": log_in(stack, "first"), "WATCH_TIMEOUT_SECONDS": 2})
    old = type(stack.api)(stack.folder / "rotating")
    log_in(stack, "second")
    stack.delete("first", "serviceaccounts")
    until(lambda: old.get("/version") is None, "the old token to stop working", pause=0.5)
    stack.output()
    assert stack.operator.alive


@pytest.mark.long
def test_rotating_the_token_and_the_key_loses_no_queued_job(stack, tmp_path):
    stack.declare_runner()
    stack.start(0, operator={"OFFER_SECONDS": 0.3})
    old = stack.add_rte(RTE_REGISTER=0, RTE_MAX_JOBS=1, RTE_DRAIN_SECONDS=600).ready()
    gate, pin = BlockingTask(tmp_path), [{"secretRef": stack.secret("pin", {"pin": "correct-horse"})}]
    running = stack.job(gate.task, varsFrom=pin)
    gate.reached()
    queued = stack.job(shell(f"echo {{{{ pin }}}} >{tmp_path}/pin"), varsFrom=pin)
    stack.wait(queued, phase="Queued")

    stack.encryption_secret = stack.operator.env["ENCRYPTION_SECRET"] = "a-new-encryption-secret"
    stack.api.call(
        "PATCH",
        f"/api/v1/namespaces/{stack.namespace}/secrets/declared-token",
        {"stringData": {"token": "a-new-token-altogether"}},
    )
    stack.operator.restart()
    until(
        lambda: any("unauthorized" in series for series in stack.operator.metrics()), "the old RTE to refuse an offer"
    )
    old.send(signal.SIGTERM)
    stack.add_rte(RTE_REGISTER=0, RTE_TOKEN="a-new-token-altogether")
    stack.succeeded(queued)
    gate.open()
    stack.succeeded(running)
    assert (tmp_path / "pin").read_text() == "correct-horse\n"


@pytest.mark.endurance
def test_rows_go_with_their_jobs_and_tables_level_off(stack, tmp_path):
    stack.start(operator={"KEEP_DELETED_SECONDS": 0, "POLL_SECONDS": 0.1})
    stack.wait("default", "histories", log=bool)
    stack.patch("default", "histories", recordDays=0)
    gate = BlockingTask(tmp_path)
    steady = stack.job(gate.task, say("the end"))
    spec, sizes = printing(stack, 3000) | {"ttlSecondsAfterFinished": 0}, []
    for _ in range(4):
        for _ in range(3):
            stack.job(**spec)
        until(lambda: len(stack.list()) == 1 and stack.sql("SELECT count(*) FROM job") == [(1,)], "the pruning")
        stack.sql("VACUUM (TRUNCATE false)")  # Autovacuum would do this within a minute.
        sizes.append(stack.sql("SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables")[0][0])
    assert sizes[-1] < 1.3 * sizes[1]
    counts = [
        stack.sql(f"SELECT count(DISTINCT job_id) FROM {table}")[0][0]
        for table in ("event", "run", "feed", "host_result")
    ]
    gate.open()
    assert counts == [1, 1, 1, 1] and stack.succeeded(steady) and "the end" in stack.log(steady)


@pytest.mark.endurance
@pytest.mark.timeout(400)
def test_three_hundred_jobs_at_once_each_run_once_within_the_shipped_memory(stack, tmp_path):
    stack.start(2)
    for number in range(300):
        stack.job(shell(f"echo {number} >>{tmp_path}/ran"))
    until(lambda: stack.sql("SELECT count(*) FROM feed WHERE counted") == [(300,)], "all to be reported", 350, pause=1)
    assert {job["status"]["phase"] for job in stack.list()} == {"Succeeded"}
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(300))
    assert stack.operator.alive and peak_memory(stack.operator.pid) < memory_limit("operator")


@pytest.mark.long
def test_stalled_readers_and_a_noisy_playbook_hold_up_neither_heartbeats_nor_jobs(stack, tmp_path):
    stack.start(**QUICK_LEASE)
    gate = BlockingTask(tmp_path)
    fenced = stack.job(gate.task, locks=["db"])  # This Job is stopped if heartbeats are late.
    gate.reached()
    noisy = stack.job(**printing(stack, 150_000))
    key = stack.wait(noisy, phase="Running")["log"]["key"]
    where = f"/jobs/{stack.get(noisy)['metadata']['uid']}/events"
    until(lambda: stack.read(noisy)["last"] > 1000, "a full page of output")
    request = f"GET {where} HTTP/1.1\r\nHost: logs\r\n{LOG_KEY_HEADER}: {key}\r\n\r\n".encode()
    for _ in range(30):
        reader = stack.cleanup.enter_context(socket.socket())
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.connect(("127.0.0.1", int(stack.operator.env["LOG_PORT"])))
        reader.sendall(request * 8)
    assert "hello" in stack.output()
    stack.succeeded(noisy)
    gate.open()
    stack.succeeded(fenced)
    assert peak_memory(stack.operator.pid) < memory_limit("operator")


def test_requests_past_a_limit_are_refused(pool):
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert fetch(f"{pool.rte.url}/rte/v1/jobs", "POST", bearer, bytes(4097))[0] == 413
    assert fetch(f"{pool.rte.url}/rte/v1/health", headers=bearer | {"X-Filler": "x" * 9000})[0] == 400
    name = pool.job(suspend=True)
    key = pool.wait(name, phase="Pending")["log"]["key"]
    where = f"/jobs/{pool.get(name)['metadata']['uid']}/events"
    assert fetch(f"{pool.log_url}{where}?wait=31", headers={LOG_KEY_HEADER: key})[0] == 400
    with contextlib.ExitStack() as followers:
        for _ in range(MAX_READERS):
            follower = followers.enter_context(
                socket.create_connection(("127.0.0.1", int(pool.operator.env["LOG_PORT"])))
            )
            follower.sendall(f"GET {where}?wait=30 HTTP/1.1\r\nHost: logs\r\n{LOG_KEY_HEADER}: {key}\r\n\r\n".encode())
        until(lambda: fetch(pool.log_url + where, headers={LOG_KEY_HEADER: key})[0] == 429, "the refusal", 20)
    assert pool.log(name) == ""


@pytest.mark.long
def test_a_namespace_that_may_no_longer_be_read_stops_no_other(stack):
    stack.start(operator={"KUBECONFIG": log_in(stack, "operator"), "WATCH_NAMESPACES": "gone"})
    assert "hello" in stack.output()
