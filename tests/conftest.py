"""Starts one API server and one PostgreSQL for the whole pytest run, if the selected tests need them.

Each test stack gets its own namespace and database on those servers.
"""

import json
import os
import signal
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from hack.kubernetes import ControlPlane
from hack.postgres import Postgres
from tests.support.stack import scratch

# This environment variable tells xdist's workers where the servers are.
SERVERS = "TROUPE_TEST_SERVERS"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def is_within(config, *tiers):
    folders = [Path(__file__).parent / tier for tier in tiers]
    return all(any(map(Path(asked).resolve().is_relative_to, folders)) for asked in config.args)


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, and the programs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if SERVERS in os.environ or config.option.collectonly or is_within(config, "unit"):
        return
    manager = scratch()
    folder, started = manager.__enter__()
    config.add_cleanup(lambda: manager.__exit__(None, None, None))
    kubeconfig = None
    if not is_within(config, "unit", "database"):
        plane = ControlPlane(folder / "kubernetes", started)
        threading.Thread(target=plane.install_crds, daemon=True).start()
        kubeconfig = str(plane.api.kubeconfig)
    postgres = Postgres(folder / "postgres", started, "fsync=off")
    os.environ[SERVERS] = json.dumps([kubeconfig, postgres.url])


@pytest.fixture(scope="session")
def postgres_url():
    return json.loads(os.environ[SERVERS])[1]
