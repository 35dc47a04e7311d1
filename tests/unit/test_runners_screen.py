"""Tests the approval of a Runner, which the Runners screen offers."""

import asyncio

import pytest

from troupe_core.api.runner import Runner
from troupe_core.client import actions
from troupe_core.runtime.errors import DeclinedError
from troupe_web.viewer import Viewer


def test_a_runner_is_approved_only_with_its_own_fingerprint(cluster):
    runner = cluster.put(Runner, "dmz", {"fingerprint": "right"})
    with pytest.raises(DeclinedError, match="has another fingerprint"):
        asyncio.run(actions.approve(Viewer(cluster, "a"), Runner(runner), "wrong"))
    assert runner["spec"] == {}
    asyncio.run(actions.approve(Viewer(cluster, "a"), Runner(runner), "right"))
    assert runner["spec"] == {"approved": True}
