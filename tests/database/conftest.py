"""These tests drive the database and real Ansible directly, with PostgreSQL and no Kubernetes."""

import pytest

from tests.support.marked import Bench
from tests.support.workshop import Workshop


@pytest.fixture(scope="module")
def shop(postgres_url):
    with Workshop.open(postgres_url) as opened:
        yield opened


@pytest.fixture
def bench(shop, tmp_path):
    return Bench(shop, tmp_path)
