"""Tests that a runner which gets its sources from another runner checks the bundle that it receives."""

import asyncio
import hashlib
from types import SimpleNamespace
from uuid import uuid4

import pytest

from troupe_core.protocol.link import Relayed
from troupe_core.protocol.relay import FetchAnswer, RelayReply
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare.relay import RelayClient, RelayedSource


def test_a_bundle_of_another_commit_is_not_unpacked(tmp_path):
    async def relay(_):
        answer = FetchAnswer(commit="b" * 40, digest=hashlib.sha256(b"bundle").hexdigest(), parts=1)
        return RelayReply(answer=answer, content=b"bundle")

    space = SimpleNamespace(root=tmp_path, machine=SimpleNamespace(settings=SimpleNamespace(rte_source_size=100)))
    source = RelayedSource(
        RelayClient(SimpleNamespace(relay=relay), uuid4()), uuid4(), Relayed(runner="a/b", login=""), "a" * 40, None
    )
    with pytest.raises(PermanentError, match="the bundle from 'a/b' is of another commit, as when the branch moves"):
        asyncio.run(source.fetch_folder("source", space))
    assert not (tmp_path / "tree").exists()
