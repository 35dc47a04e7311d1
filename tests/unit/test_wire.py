"""Decoding a message from an RTE's socket gives a valid message or a `ProtocolError`, whatever bytes arrive."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.database import Replica, lines
from troupe_core.protocol import wire
from troupe_core.protocol.link import Batch, HeartbeatReply, Progress
from troupe_core.protocol.relay import PutPart, RelayReply
from troupe_core.runtime.errors import RefusedError

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)
VALID = [
    wire.HeartbeatCall(id=1, body=Replica(None, "rte", 1, 1, {}).identity),
    wire.AppendCall(id=2, body=Batch(run="0" * 32, incarnation="0" * 32, first=1, events=lines("é\n"))),
    wire.RelayCall(
        id=4, body=PutPart(incarnation="0" * 32, errand="0" * 32, digest="0" * 64, parts=1, number=0, content=b"\xff")
    ),
    wire.FinishCall(
        id=3,
        body={
            "run": "0" * 32,
            "incarnation": "0" * 32,
            "events": 0,
            "outcome": {"ending": "Failed", "reason": "", "message": ""},
        },
    ),
]


def check_decoded_or_refused(data):
    try:
        message = wire.decode(wire.FROM_RTE, data)
    except wire.ProtocolError as error:
        assert str(error).startswith(("malformed message", "wrong protocol version"))
    else:
        assert wire.decode(wire.FROM_RTE, message.model_dump_json()) == message


@given(st.binary() | VALUES.map(json.dumps))
def test_arbitrary_input_is_decoded_or_refused(data):
    check_decoded_or_refused(data)


@given(st.sampled_from(VALID), st.lists(st.integers(0, 99), min_size=1, max_size=4), VALUES)
def test_a_valid_message_with_one_value_replaced_is_decoded_or_refused(message, path, value):
    assert wire.decode(wire.FROM_RTE, message.model_dump_json()) == message
    node = root = message.model_dump(mode="json")
    for step in path:
        if isinstance(node, dict | list) and node:
            parent, key = node, list(node)[step % len(node)] if isinstance(node, dict) else 0
            node = parent[key]
    parent[key] = value
    check_decoded_or_refused(json.dumps(root))


@given(st.sampled_from(VALID), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3), st.binary(max_size=3))))
def test_a_valid_message_with_damaged_bytes_is_decoded_or_refused(message, edits):
    data = bytearray(wire.encode(message))
    for place, length, other in edits:
        data[place % len(data) : place % len(data) + length] = other
    check_decoded_or_refused(bytes(data))


def test_a_message_that_is_too_large_for_the_peer_is_not_sent():
    batch = Batch(run="0" * 32, incarnation="0" * 32, first=1, events=lines("x" * 2**20) * 24)
    with pytest.raises(RefusedError, match="larger than the 24Mi"):
        wire.encode(wire.AppendCall(id=1, body=batch))


def test_renamed_fields_keep_the_json_keys_that_the_last_release_reads():
    reply = wire.Reply(
        id=1, heartbeat=HeartbeatReply(accepted=True, has_fetch_requests=True), relay=RelayReply(next_part=1)
    )
    sent = json.loads(wire.encode(reply))
    assert sent["orders"]["has_errands"] and sent["news"]["next_part"] == 1
    assert wire.decode(wire.FROM_OPERATOR, wire.encode(reply)) == reply
    assert "learned" in Progress().model_dump() and Progress.model_validate({"learned": "AAAA"}) != Progress()
