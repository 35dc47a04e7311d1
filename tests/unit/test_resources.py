"""Tests the typed view of a Kubernetes object, and the operator's Store, which caches each object's latest state."""

import pytest

from tests.support.database import new_job, resource
from troupe_cli.errors import CommandError
from troupe_cli.options import split_name
from troupe_core import UID_ANNOTATION
from troupe_core.api.job import Job
from troupe_core.api.kinds import KINDS
from troupe_core.api.runner import Runner
from troupe_core.kube.client import path
from troupe_operator.control.store import Store


def at_version(job, version, status=None, **metadata):
    """Returns the object's body as a watch would deliver it at this resourceVersion."""
    return job.body | {
        "metadata": job.body["metadata"] | {"resourceVersion": str(version)} | metadata,
        "status": status or {},
    }


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_known_to_the_client_and_the_command(kind):
    assert path(kind.plural, "a") == f"/apis/troupe.run/v1alpha1/namespaces/a/{kind.plural}"
    assert split_name(f"{kind.short_names()[1]}/x") == split_name(f"{kind.kind}.troupe.run/x") == (kind, "x")
    with pytest.raises(CommandError, match=kind.kind.lower()):
        split_name("pod/x")


def test_a_spec_that_the_model_refuses_names_the_field_and_can_still_be_aborted():
    job = new_job(limit="\u00a0", abort=True, ttlSecondsAfterFinished=5, locks=["db"])
    assert job.spec_error.startswith("spec.limit: ")
    assert (job.spec.abort, job.spec.ttl_seconds_after_finished, job.spec.locks) == (True, 5, None)


def test_a_users_edit_is_a_new_intent_and_the_operators_own_write_is_not():
    store, job, changes = Store(None, Job), new_job(), []
    store.listeners.append(lambda change: changes.append(change.is_new_intent))
    for body in (
        at_version(job, 1),
        at_version(job, 2, {"phase": "Pending"}, annotations={UID_ANNOTATION: job.uid}),
        at_version(job, 3, generation=2),
        at_version(job, 4, generation=2, annotations={UID_ANNOTATION: "another"}),
    ):
        store.on_watch_event(body, False)
    assert changes == [True, False, True, True]


def test_the_store_caches_no_outdated_finished_or_deleted_job():
    store, job = Store(None, Job), new_job()
    store.on_watch_event(at_version(job, 5), False)
    store.on_watch_event(at_version(job, 4), False)
    assert store.cached[job.key].metadata.resource_version == "5"
    store.on_watch_event(at_version(job, 6, {"phase": "Failed"}), False)
    assert store.cached == {}
    store.on_watch_event(at_version(job, 7), True)
    store.remember(Job(at_version(job, 8)))
    assert store.cached == {}


def test_kubectls_last_applied_annotation_does_not_count_as_a_new_intent():
    store, runner, changes = Store(None, Runner), resource(Runner, "pool"), []
    store.listeners.append(lambda change: changes.append(change.is_new_intent))
    for version in (1, 2):
        store.on_watch_event(
            at_version(runner, version, annotations={"kubectl.kubernetes.io/last-applied-configuration": "{}"}), False
        )
    assert changes == [True, False]
