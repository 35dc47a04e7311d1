"""Tests how `troupe notify test` reports the operator's answer."""

import pytest

from tests.support.commands import run
from tests.support.memory_cluster import state
from troupe_cli.commands import checks
from troupe_core.api.notifier import TEST_ANNOTATION, Notifier
from troupe_core.kube.client import path_of


@pytest.mark.parametrize(
    ("results", "code", "output"),
    [
        ([{"destination": "1 (slack)"}], 0, "ok    1 (slack): delivered\n"),
        ([{"destination": "1 (slack)", "problem": "HTTP 404"}], 1, "FAIL  1 (slack): HTTP 404\n"),
        ([], 1, "Error: the Notifier 'chat' cannot send: no Secret\n"),
    ],
)
def test_notify_test_prints_the_operators_answer(cluster, monkeypatch, results, code, output):
    monkeypatch.setattr(checks, "POLL_SECONDS", 0)
    notifier = cluster.put(Notifier, "chat", status=state("Waiting", "no Secret"), secretRef={"name": "chat"})

    def answer(patch):
        test = {"id": patch["metadata"]["annotations"][TEST_ANNOTATION], "results": results}
        cluster.objects[path_of(notifier)] = notifier | {"status": notifier["status"] | {"test": test}}

    cluster.answers["PATCH", "/chat"] = answer
    result = run(cluster, "notify", "test", "chat")
    assert (result.exit_code, result.output) == (code, output)


def test_notify_test_does_not_take_an_earlier_answer_for_its_own(cluster, monkeypatch):
    monkeypatch.setattr(checks, "TIMEOUT_SECONDS", -1)
    earlier = state(test={"id": "earlier", "results": [{"destination": "1 (slack)"}]})
    cluster.put(Notifier, "chat", status=earlier, secretRef={"name": "chat"})
    result = run(cluster, "notify", "test", "chat")
    assert (result.exit_code, result.stdout) == (1, "") and "the operator did not answer" in result.stderr
