"""Tests of the Helm chart on a real cluster.

The tests share one Helm release, because an install takes a minute, but each can run alone and in any order. A test's
fixture installs or upgrades the release to the values that the test needs, and deletes the test's resources afterwards.
"""

import contextlib
import os

import pytest

from tests.support.release import Release, includes

IMAGES = {"EE_IMAGE": "tests/e2e/execution-environment", "HOST_IMAGE": "tests/e2e/managed-host"}
# Running the tests in this order of their fixtures needs the fewest Helm upgrades.
FIXTURE_ORDER = ("default_release", "release", "any_release")
# Helm is much faster with few pools and namespaces. So among the tests that accept any values, the one that leaves the
# default values goes first, and the one that leaves no release goes last.
POSITIONS = {"test_a_reinstall_over_the_kept_volume_has_the_old_output": -1, "test_deleting_the_namespace_finishes": 1}
POD_NAME = {"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}


def pytest_addoption(parser):
    parser.addoption("--reverse", action="store_true", help="run the tests backwards, to show that order is irrelevant")


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: POSITIONS.get(item.name, 0))
    items.sort(key=lambda item: min(FIXTURE_ORDER.index(name) for name in item.fixturenames if name in FIXTURE_ORDER))
    if config.getoption("--reverse"):
        items.reverse()


@pytest.fixture(scope="session")
def installed_release(tmp_path_factory):
    """Gives a function that returns the shared release, and installs a new one if a test has deleted it."""
    for variable, folder in IMAGES.items():
        assert os.environ.get(variable), f"{variable} must name a build of {folder}"
    with contextlib.ExitStack() as cleanup:
        releases = []

        def current():
            if not (releases and releases[-1].exists()):
                cleanup.close()
                releases.append(cleanup.enter_context(Release.installed(tmp_path_factory.mktemp("release"))))
            return releases[-1]

        yield current


@pytest.fixture
def any_release(installed_release):
    """The release, with whichever values it has now."""
    yield (release := installed_release())
    release.delete_troupe_resources()


@pytest.fixture
def default_release(any_release):
    """The release with the chart's default values."""
    any_release.upgrade_to({})
    return any_release


@pytest.fixture
def all_features(any_release):
    """The values that turn on the console, webhooks, a second operator, team namespaces and every type of pool."""
    team, green = any_release.team.namespace, any_release.green.namespace
    environment = {"image": os.environ["EE_IMAGE"]}
    from_zero = {"executionEnvironment": environment, "autoscaling": {"maxReplicas": 1, "scaleDownSeconds": 0}}
    note = {"name": "POOL_NOTE", "value": "from the pool"}
    runners = {
        "default": {"allowedNamespaces": [team], "maxJobs": 2, "replicas": 3},
        "tiny": {
            "replicas": 1,
            "resources": {"requests": {"memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "podSecurityContext": {"runAsUser": 1000150000},
            "env": [note],
        },
        "elastic": {"maxJobs": 1, "autoscaling": {"minReplicas": 0, "maxReplicas": 3, "scaleDownSeconds": 5}},
        "outbound": {"mode": "outbound", "sourcesFrom": "default"},
        "inbound": {"mode": "inbound"},
        "green": {"namespace": green, **from_zero},
        "inbound-ee": {"mode": "inbound", **from_zero},
        "rhel8": {
            "executionEnvironment": environment | {"rteResources": {"limits": {"memory": "256Mi"}}},
            "replicas": 1,
            "resources": {"limits": {"memory": "2Gi"}},
            "env": [note],
            "volumes": [{"name": "pool", "downwardAPI": {"items": [POD_NAME]}}],
            "volumeMounts": [{"name": "pool", "mountPath": "/pool"}],
        },
    }
    if image := os.environ.get("DERIVED_IMAGE"):
        runners["derived"] = {"image": image, "autoscaling": {"maxReplicas": 1, "scaleDownSeconds": 0}}
    no_provider = {"issuer": "https://127.0.0.1:1", "clientId": "troupe"}
    return {
        "watchNamespaces": [team],
        "operator": {"replicas": 2},
        "webhooks": {"enabled": True},
        "console": {
            "enabled": True,
            "url": "https://troupe.example",
            "replicas": 1,
            "oidc": no_provider,
            "api": {"enabled": True},
        },
        "networkPolicy": {"metricsFrom": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]},
        "runners": runners,
    }


@pytest.fixture
def release(any_release, all_features):
    """The release with all features. It keeps what a guide has added to them, which saves a Helm upgrade."""
    any_release.upgrade_to(any_release.values if includes(any_release.values, all_features) else all_features)
    return any_release


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (release := getattr(item, "funcargs", {}).get("any_release")):
        report.sections.append(("cluster", release.describe()))
    return report
