"""The fixture that the tests of commands and screens share."""

import pytest

from tests.support.memory_cluster import MemoryCluster


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.delenv("TROUPE_URL", raising=False)
    return MemoryCluster()
