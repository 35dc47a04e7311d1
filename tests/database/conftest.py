"""These tests drive the database and real Ansible directly, with PostgreSQL and no Kubernetes."""

import pytest

from tests.support.job_harness import JobHarness
from tests.support.marked import MarkedPlaybookRunner


@pytest.fixture(scope="module")
def harness(postgres_url):
    with JobHarness.open(postgres_url) as opened:
        yield opened


@pytest.fixture
def playbook_runner(harness, tmp_path):
    return MarkedPlaybookRunner(harness, tmp_path)
