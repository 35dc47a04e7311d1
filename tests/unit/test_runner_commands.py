"""Tests what `troupe runners` prints, and the token that `troupe join-token` creates."""

import json
import re
from datetime import UTC, datetime, timedelta

from tests.support.commands import rows, run
from tests.support.memory_cluster import LONG_AGO, state
from troupe_core.api.runner import Runner

READY = state("Ready", readyReplicas=2, queued=0)


def test_runners_shows_a_row_for_each_replica_and_for_a_runner_without_any(cluster):
    replica = {"id": "one", "version": "1.0", "ansible": "2.19", "sandbox": "none", "slots": 4, "running": 1}
    replica |= {"python": "3.11", "draining": False, "heartbeatTime": LONG_AGO}
    members = [replica, replica | {"id": "two", "slots": 0, "draining": True}]
    cluster.put(Runner, "main", status=READY | {"members": members}, default=True)
    cluster.put(Runner, "edge", namespace="b", mode="Outbound")
    header, *lines = rows(run(cluster, "runners").stdout)
    assert header[0] == "RUNNER" and all(re.fullmatch("<.+ ago", row[-1]) for row in lines)
    assert [row[:-1] for row in lines] == [
        ["main (default)", "Database", "Ready", "0", "one", "1.0", "2.19", "3.11", "1/4"],
        ["main (default)", "Database", "Draining", "0", "two", "1.0", "2.19", "3.11", "1/any"],
    ]
    assert rows(run(cluster, "runners", "-A").stdout)[-1] == ["b", "edge", "Outbound", "Unknown", *"-------"]


def test_runners_suggests_all_namespaces_if_it_finds_none_but_not_in_json(cluster):
    assert run(cluster, "runners").stderr == "no Runners in the namespace 'a'; try -A\n"
    assert json.loads(run(cluster, "runners", "-o", "json").output)["items"] == []


def test_a_join_token_matches_its_secret_and_is_valid_once_for_a_day(cluster):
    before = datetime.now(UTC).replace(microsecond=0)
    result = run(cluster, "join-token", "--for-namespace", "edge")
    token_id, secret = result.stdout.strip().split(".")
    terms = cluster.created[0]["stringData"]
    assert before <= datetime.fromisoformat(terms.pop("expiration")) - timedelta(days=1) <= datetime.now(UTC)
    assert terms == {"token-secret": secret, "namespace": "edge", "uses": "1"}
    assert result.stderr.endswith(f"kubectl -n a delete secret troupe-join-{token_id}\n")


def test_a_join_token_has_no_limits_if_they_are_zero(cluster):
    run(cluster, "join-token", "--ttl", "0", "--uses", "0")
    assert cluster.created[0]["stringData"].keys() == {"token-secret", "namespace"}
