"""The output of a Launch's step is labelled only if there is another step to tell it from."""

from types import SimpleNamespace

from troupe_core.client.logs import step_logs


def test_the_approval_that_continues_a_rollout_does_not_count_as_another_step():
    step = SimpleNamespace(name="patch", job="job", uid="uid", log="key", preview=None, sliced=True, pause_of=None)
    for pause_of, label in (("patch", None), (None, "patch")):
        steps = [step, SimpleNamespace(pause_of=pause_of)]
        launch = SimpleNamespace(steps=steps, namespace="a", body={"spec": {"templateRef": {"name": "patch"}}})
        assert [source.label for source in step_logs(launch, step)] == [label]
