"""One API server and one PostgreSQL serve the whole session. Each stack gets a namespace and a database in them."""

import json
import os
import signal
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from hack.kubernetes import Api, ControlPlane
from hack.postgres import Postgres
from hack.processes import until
from tests.support.marked import Bench
from tests.support.remotes import GitServer, Sshd
from tests.support.stack import Servers, Stack, scratch
from tests.support.workshop import Workshop
from troupe_core import API_VERSION
from troupe_core.api import crds

# How xdist's workers find the servers.
SERVERS = "TROUPE_TEST_SERVERS"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, and the programs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if SERVERS in os.environ or config.option.collectonly:
        return
    manager = scratch()
    folder, started = manager.__enter__()
    config.add_cleanup(lambda: manager.__exit__(None, None, None))
    plane = ControlPlane(folder / "kubernetes", started)
    threading.Thread(target=plane.install_crds, daemon=True).start()
    postgres = Postgres(folder / "postgres", started, "fsync=off")
    os.environ[SERVERS] = json.dumps([str(plane.api.kubeconfig), postgres.url])


@pytest.fixture(scope="session")
def postgres_url():
    return json.loads(os.environ[SERVERS])[1]


@pytest.fixture(scope="session")
def servers(postgres_url):
    api = Api(Path(json.loads(os.environ[SERVERS])[0]))
    until(lambda: not crds.missing_from(api.get(f"/openapi/v3/apis/{API_VERSION}") or {}), "the CRDs", 170, pause=0.5)
    return Servers(api, postgres_url)


@pytest.fixture
def stack(servers):
    """A namespace and a database, with nothing running."""
    with Stack.open(servers) as opened:
        yield opened


@pytest.fixture(scope="module")
def pool(servers):
    """An operator and one RTE, for tests that harm neither."""
    with Stack.open(servers) as opened:
        yield opened.start()


@pytest.fixture(scope="module")
def shop(postgres_url):
    with Workshop.open(postgres_url) as opened:
        yield opened


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    for used in getattr(item, "funcargs", {}).values() if report.failed else ():
        if isinstance(used, Stack):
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
def bench(shop, tmp_path):
    return Bench(shop, tmp_path)


@pytest.fixture
def fragile(servers):
    """A stack with a PostgreSQL of its own, behind an address that can move to another."""
    with scratch() as (folder, started):
        postgres = Postgres(folder / "postgres", started, "fsync=off")
        with Stack.open(Servers(servers.api, postgres.url)) as stack:
            stack.postgres, stack.address = postgres, stack.balancer(postgres.port)
            stack.database_url = stack.database_url.replace(f":{postgres.port}/", f":{stack.address.port}/")
            yield stack
