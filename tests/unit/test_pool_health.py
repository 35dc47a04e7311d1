"""Tests the Runners screen's summary of a pool's health, and the formatting of memory sizes."""

import pytest

from troupe_core.api.runner import Runner
from troupe_core.values.sizes import format_quantity, parse_quantity
from troupe_web.pool_health import summarize_health

EARLY, LOSS, LATE = (f"2026-01-01T00:0{minute}:00Z" for minute in range(3))
LOST = {"id": "lost", "heartbeatTime": LOSS, "lost": True}
SCALING = {"autoscaling": {"deploymentRef": {"name": "rte"}}}


def member(started=EARLY, **more):
    fixed = {"id": "a", "version": "", "ansible": "", "sandbox": "", "slots": 1, "running": 0, "draining": False}
    return fixed | {"heartbeatTime": LOSS, "startTime": started} | more


@pytest.mark.parametrize(
    ("status", "spec", "summary"),
    [
        ({"members": [member(), member(silent=True)]}, {}, ("Degraded", 1, 2)),
        ({"members": [member(), member(disconnected=True)]}, {}, ("Degraded", 1, 2)),
        ({"members": [member()], "stopped": [LOST]}, {}, ("Degraded", 1, 2)),
        ({"members": [member(), member(LATE)], "stopped": [LOST]}, {}, ("Ready", 2, 2)),
        ({"members": [member(), member(LATE), member(silent=True)]}, {}, ("Ready", 2, 2)),
        ({"members": [member(), member(draining=True)], "stopped": [LOST | {"lost": False}]}, {}, ("Ready", 1, 1)),
        ({"members": [member(silent=True)]}, {}, ("Error", 0, 1)),
        ({"members": [member(), member(LATE, engineError="no Ansible")]}, {}, ("Degraded", 1, 2)),
        ({"engineError": "no Ansible"}, SCALING, ("Error", 0, 0)),
        ({}, {}, ("Error", 0, 0)),
        ({}, SCALING, ("Scaled to zero", 0, 0)),
        ({"queued": 1}, SCALING, ("Error", 0, 0)),
        ({}, {"autoscaling": SCALING["autoscaling"] | {"minReplicas": 2}}, ("Error", 0, 2)),
    ],
)
def test_a_pool_is_unhealthy_while_a_lost_replica_has_not_been_replaced(status, spec, summary):
    metadata = {"namespace": "n", "name": "r", "uid": "u", "generation": 1, "resourceVersion": "1"}
    reason = "Ready" if "members" in status else "NoReplicas"
    condition = {"type": "Reconciling", "status": "False", "reason": reason, "message": "", "lastTransitionTime": EARLY}
    status = status | {"observedGeneration": 1, "conditions": [condition]}
    health = summarize_health(
        Runner({"metadata": metadata | {"creationTimestamp": EARLY}, "spec": spec, "status": status})
    )
    assert (health["state"], health["working"], health["expected"]) == summary


@pytest.mark.parametrize("size", ["0Mi", "1Mi", "1025Mi", "2Gi", "15.5Gi", "900Gi", "2Ti"])
def test_a_memory_size_is_formatted_as_it_was_written(size):
    assert format_quantity(parse_quantity(size)) == size
