"""Tests that the API server refuses malformed or changed specs, and that the programs refuse wrong settings."""

import subprocess

import pytest

from hack import tools
from hack.kubernetes import RefusedError
from hack.processes import free_port
from tests.support.stack import TOKEN, Stack


@pytest.fixture(scope="module")
def user(servers):
    with Stack.open(servers) as opened:
        yield opened


@pytest.fixture(scope="module")
def unchangeable(user):
    return user.job(limit="a", vars={"deep": {"a": 1}})


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"playbook": {}}, "set exactly one of inline, path"),
        ({"playbook": {"inline": "x", "path": "y"}}, "set exactly one of inline, path"),
        ({"playbook": {"inline": "x" * (2**20 + 1)}}, "spec.playbook.inline"),
        ({"playbok": {}}, "unknown field"),
        ({"limit": ""}, "spec.limit"),
        ({"limit": " , "}, "spec.limit"),
        ({"timeoutSeconds": 0}, "spec.timeoutSeconds"),
        ({"env": [{"name": "A=B"}]}, "spec.env[0].name"),
        ({"env": [{"name": "A", "value": "\0"}]}, "spec.env[0].value"),
        ({"inventory": {"paths": ["hosts"]}}, "inventory.paths needs a source"),
        ({"source": {}}, "set exactly one of git, configMapRef, local"),
        ({"source": {"git": {"url": "https://me:secret@git.example/x"}}}, "put credentials in a Secret"),
        ({"slices": {"size": 0}}, "spec.slices.size"),
        ({"slices": {"size": 1, "parallel": -1}}, "spec.slices.parallel"),
        ({"memory": "0Mi"}, "more than zero"),
        ({"memory": "-1Gi"}, "spec.memory"),
        ({"retry": {"maxRetries": 1, "when": ["Aborted"]}}, "spec.retry.when"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_spec_is_rejected(user, spec, words):
    template = {"schedule": "0 0 * * *", "jobTemplate": {"spec": {"playbook": {"inline": "[]"}} | spec}}
    for create in (lambda: user.job(**spec), lambda: user.create("CronJob", "malformed", spec=template)):
        with pytest.raises(RefusedError) as refusal:
            create()
        assert words in str(refusal.value)


@pytest.mark.parametrize(
    "change",
    [
        {"limit": "b"},
        {"limit": None},
        {"forks": 3},
        {"limit": None, "tags": ["b"]},
        {"check": True},
        {"vars": {"deep": {"a": 2}}},
        {"vars": {"new": 1}},
        {"vars": {"deep": None, "renamed": {"a": 1}}},
    ],
    ids=str,
)
def test_a_spec_cannot_change(user, unchangeable, change):
    for mutable in ({}, {"priority": 1}):
        with pytest.raises(RefusedError, match=f"{next(iter(change))} cannot change"):
            user.patch(unchangeable, **change, **mutable)


def test_the_mutable_fields_may_change_and_abort_only_one_way(user):
    name = user.job(vars=(given := {"deep": [1, {"a": None}], "none": None, "odd-name.1": {"b": 1.5}}))
    assert user.get(name)["spec"]["vars"] == given
    assert user.status(name) == {"observedGeneration": -1}
    user.patch(name, abort=True, suspend=True, priority=3, ttlSecondsAfterFinished=5)
    for undo in (False, None):
        with pytest.raises(RefusedError, match="cannot be taken back"):
            user.patch(name, abort=undo)


GOOD = {"DATABASE_URL": "postgresql://127.0.0.1:1/none", "ENCRYPTION_SECRET": "x" * 16, "RTE_TOKEN": TOKEN}


@pytest.mark.parametrize(
    ("program", "name", "value"),
    [
        ("rte", "DATABASE_URL", "postgresql://user:pass%zzword@127.0.0.1/x"),
        ("rte", "RTE_STATE_DIR", "/proc/troupe"),
        ("operator", "KUBECONFIG", "/no/such/file"),
    ],
)
def test_a_setting_that_fails_at_start_stops_the_program_with_one_line(program, name, value):
    """Values that are invalid in themselves are tested in tests/unit/test_wrong_settings.py."""
    env = GOOD | {"PORT": str(free_port()), "LISTEN_HOST": "127.0.0.1", name: value}
    result = subprocess.run([tools.program(f"troupe-{program}")], env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and name in result.stderr, result.stderr
    assert "zzword" not in result.stderr
