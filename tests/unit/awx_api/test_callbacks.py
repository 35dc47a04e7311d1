"""Tests provisioning callbacks, with a table in place of DNS."""

import socket
from ipaddress import ip_address, ip_network

import pytest

from tests.support.memory_cluster import LOG
from troupe_core.api.awx import hash_callback_key
from troupe_core.api.launch import Launch

KEY = "a-key-of-enough-characters"
ADDRESSES = {"web1.example": "192.0.2.1", "web1": "192.0.2.1", "web2": "192.0.2.2", "db": "192.0.2.3"}
# The owner of 192.0.2.9 claims to be the database.
NAMES = {"192.0.2.1": "Web1.example", "192.0.2.9": "db"}


@pytest.fixture
def api(start_replica, monkeypatch):
    def forward(name, *_, **__):
        return [(0, 0, 0, "", (str(ip_address(ADDRESSES.get(name, name))), 0))]

    def reverse(address):
        if address not in NAMES:
            raise socket.herror
        return NAMES[address], [], [address]

    api = start_replica(proxies=[ip_network("127.0.0.1"), ip_network("198.51.100.0/24")])
    monkeypatch.setattr(socket, "getaddrinfo", forward)
    monkeypatch.setattr(socket, "gethostbyaddr", reverse)
    return api


def enable(cluster, *parameters, key=KEY, **host):
    annotations = {"id": 7, "host-config-key-sha256": hash_callback_key(key)}
    cluster.template(
        "deploy", {"name": "host", "as": "hosts"} | host, *parameters, annotations=annotations, status={"log": LOG}
    )


def call_back(api, forwarded_for, key=KEY, **more):
    body = {"body": {"host_config_key": key} | more} if more else {"data": {"host_config_key": key}}
    return api.call("POST", "job_templates/7/callback/", token="", headers={"X-Forwarded-For": forwarded_for}, **body)


def launched_on(cluster):
    return [one.spec.parameters["host"] for one in cluster.stored(Launch)]


@pytest.mark.parametrize(
    ("choices", "caller", "host"),
    [
        (["web1", "web2", "db"], "192.0.2.1", "web1"),
        (["web1", "web2", "db"], "192.0.2.2", "web2"),
        (["192.0.2.7", "db"], "::ffff:192.0.2.7", "192.0.2.7"),
        (["web2", "db"], "192.0.2.2, 198.51.100.1", "web2"),
        (["web2", "db"], "192.0.2.3, 192.0.2.2, 198.51.100.1", None),
        (["web1", "web1.example"], "192.0.2.1", None),
        (["web1", "db"], "192.0.2.9", None),
        (["web1", "db"], "db", None),
        (None, "192.0.2.1", "web1.example"),
        (None, "192.0.2.9", "192.0.2.9"),
    ],
)
def test_a_callback_runs_only_on_the_one_host_that_has_the_callers_address(cluster, api, choices, caller, host):
    enable(cluster, choices=choices)
    assert (call_back(api, caller).status, launched_on(cluster)) == ((201, [host]) if host else (400, []))


def test_behind_an_untrusted_proxy_a_callback_runs_neither_on_the_caller_nor_on_the_proxy(cluster, api, start_replica):
    enable(cluster, choices=["db", "127.0.0.1"], type="list")
    direct = start_replica()
    assert "trustedProxies" in call_back(direct, "192.0.2.3").text and not launched_on(cluster)
    assert direct.call("POST", "job_templates/7/callback/", token="", data={"host_config_key": KEY}).status == 201
    assert launched_on(cluster) == [["127.0.0.1"]]


def test_a_host_that_is_not_listed_yet_refreshes_the_list(cluster, api):
    def read_log_port(part, _):
        hosts = ["db", "web2"] if cluster.calls["refresh"] else ["db"]
        return {"hosts": hosts, "version": "1", "refresh_time": None, "refreshing": False, "error": None}

    enable(cluster, choicesFrom={"hosts": {}})
    cluster.read_log_port = read_log_port
    assert call_back(api, "192.0.2.3").status == 201 and not cluster.calls["refresh"]
    assert call_back(api, "192.0.2.2").status == 201 and launched_on(cluster) == ["db", "web2"]


def test_a_host_gets_one_job_at_a_time_and_sets_only_variables(cluster, api):
    enable(cluster, {"name": "role", "optional": True}, {"name": "ansible_user", "optional": True})
    assert call_back(api, "192.0.2.2", extra_vars={"host": "db"}).status == 400
    answer = call_back(api, "192.0.2.2", extra_vars={"role": "web", "ansible_user": "root"})
    job = api.get(answer.headers["Location"])
    assert (answer.text, job["limit"], job["extra_vars"]) == ("", "192.0.2.2", '{"role": "web"}')
    assert [call_back(api, caller).status for caller in ("192.0.2.2", "192.0.2.3")] == [400, 201]
    cluster.advance(job, "Succeeded")
    assert call_back(api, "192.0.2.2").status == 201


def test_wrong_keys_lock_out_only_the_address_that_sends_them(cluster, api):
    assert call_back(api, "192.0.2.9", "").status == 403
    enable(cluster, key="short")
    assert call_back(api, "192.0.2.9", "short").status == 403
    enable(cluster)
    cluster.calls.clear()
    assert [call_back(api, "192.0.2.9", KEY + "x").status for _ in range(9)] == [403] * 8 + [429] and not cluster.calls
    assert call_back(api, "192.0.2.2").status == 201
