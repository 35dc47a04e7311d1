"""These tests run Troupe's programs against a real API server."""

import json
import os
from pathlib import Path

import pytest

from hack.kubernetes import Api
from hack.postgres import Postgres
from hack.processes import until
from tests.conftest import SERVERS
from tests.support.launching import Team
from tests.support.remotes import GitServer, Sshd
from tests.support.stack import Servers, Stack, scratch
from troupe_core import API_VERSION
from troupe_core.api import crds


@pytest.fixture(scope="session")
def servers(postgres_url):
    api = Api(Path(json.loads(os.environ[SERVERS])[0]))
    until(
        lambda: not crds.find_missing_fields(api.get(f"/openapi/v3/apis/{API_VERSION}") or {}),
        "the CRDs",
        170,
        pause=0.5,
    )
    return Servers(api, postgres_url)


@pytest.fixture
def stack(servers):
    """A namespace and a database, with nothing running."""
    with Stack.open(servers) as opened:
        yield opened


@pytest.fixture(scope="module")
def pool(servers):
    """A running operator and RTE that a module's tests share, so no test may stop or damage them."""
    with Stack.open(servers) as opened:
        yield opened.start()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    for used in getattr(item, "funcargs", {}).values() if report.failed else ():
        # After a teardown the logs are gone, and an error here would end the worker and hide the failure.
        if isinstance(used, Stack) and used.folder.exists():
            report.sections += [(process.log.name, process.output()[-3000:]) for process in used.started]
    return report


@pytest.fixture(scope="module")
def sshd(pool):
    return Sshd(pool)


@pytest.fixture(scope="module")
def git(pool):
    server = GitServer(pool)
    reference = pool.secret("git", server.login)
    server.source = lambda name, **more: {"git": {"url": f"{server.url}/{name}", "secretRef": reference, **more}}
    return server


@pytest.fixture
def fragile(servers):
    """A stack with a PostgreSQL of its own, behind an address that can move to another."""
    with scratch() as (folder, started):
        postgres = Postgres(folder / "postgres", started, "fsync=off")
        with Stack.open(Servers(servers.api, postgres.url)) as stack:
            stack.postgres, stack.address = postgres, stack.balancer(postgres.port)
            stack.database_url = stack.database_url.replace(f":{postgres.port}/", f":{stack.address.port}/")
            yield stack


@pytest.fixture(scope="module")
def team(pool):
    return Team(pool, pool.user_env)
