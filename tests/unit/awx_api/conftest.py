"""The fixtures of the tests of AWX's launch API."""

import asyncio
import contextlib

import pytest

from tests.support.awx_api import ApiCluster, Replica


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.delenv("TROUPE_URL", raising=False)
    cluster = ApiCluster()
    cluster.template("deploy", annotations={"id": 7})
    cluster.template("release", annotations={"id": 8}, steps=[{"name": "build", "templateRef": {"name": "deploy"}}])
    return cluster


@pytest.fixture
def start_replica(cluster):
    """Starts a replica whose calls use a token that may launch `deploy` and `release`."""
    token = cluster.token("ci", "deploy", "release")
    with asyncio.Runner() as runner, contextlib.ExitStack() as cleanup:

        def start(**options):
            cleanup.callback((replica := Replica(cluster, runner, **options)).close)
            replica.token = token
            return replica

        yield start


@pytest.fixture
def api(start_replica):
    return start_replica()
