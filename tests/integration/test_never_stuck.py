"""Tests that odd Jobs, refused writes and a full disk leave no Job stuck without a reason, and block no other Job."""

import contextlib
import os
import secrets
import subprocess
import sys

import psycopg
import pytest

from hack.kubernetes import RefusedError
from hack.postgres import query
from hack.processes import until
from tests.support.plays import BlockingTask, printing, say
from troupe_core import LEDGER_FULL
from troupe_core.kube.client import path

POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


@contextlib.contextmanager
def refusing(stack, resource, name, allowed):
    """Makes the API server refuse status updates of that object, unless the CEL expression holds."""
    metadata = {"name": f"{stack.namespace}-{name}"}
    rule = {
        "apiGroups": ["troupe.run"],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": [f"{resource}/status"],
    }
    check = f"request.namespace != '{stack.namespace}' || request.name != '{name}' || ({allowed})"
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": check}]}
    binding = {"policyName": metadata["name"], "validationActions": ["Deny"]}
    stack.api.call("POST", f"{POLICIES}ies", {"metadata": metadata, "spec": policy})
    stack.api.call("POST", f"{POLICIES}ybindings", {"metadata": metadata, "spec": binding})

    def is_in_force():
        try:
            where = path(resource, stack.namespace, name, "status")
            stack.api.call("PATCH", f"{where}?dryRun=All", {"status": {"observedGeneration": 9, "outputs": {"a": 1}}})
        except RefusedError:
            return True

    try:
        until(is_in_force, "the policy")
        yield
    finally:
        for kind in ("ybindings", "ies"):
            stack.api.call("DELETE", f"{POLICIES}{kind}/{metadata['name']}")


def test_a_status_that_is_refused_gives_way_to_a_smaller_one(pool):
    pool.job({"set_stats": {"data": {"a": 1}}}, name="vetoed", suspend=True)
    with refusing(pool, "jobs", "vetoed", "!has(object.status.outputs)"):
        pool.patch("vetoed", suspend=False)
        status = pool.succeeded("vetoed")
    assert status["truncated"] == ["outputs"] and status["hosts"]["ok"] == 1 and "PLAY RECAP" in pool.log("vetoed")


@pytest.mark.endurance
def test_a_job_with_no_room_for_its_outputs_ends(pool):
    padding = {"vars": {"padding": "x" * (3 * 2**19 - 40_000)}}
    status = pool.succeeded(pool.job({"set_stats": {"data": {"large": "{{ 'y' * 60000 }}"}}}, **padding))
    assert status["truncated"] == ["outputs"]


@pytest.mark.long
def test_one_runner_whose_status_is_refused_holds_up_no_other(stack):
    for name in ("a", "z"):
        stack.declare_runner(name, url=f"http://127.0.0.1:1/{name}", default=False)
    with refusing(stack, "runners", "a", "false"):
        stack.start()
        assert until(lambda: stack.runner_state("z"), "the Runner's state") == "NoReplicas"
        assert stack.runner_state("a") is None


@pytest.mark.long
def test_yaml_that_is_too_deep_or_too_large_is_refused(pool):
    bomb = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
    for text, words in (
        ("a:\n" + "- " * 200_000, "nested more than 100 levels deep"),
        (bomb, "its aliases are expanded"),
    ):
        status = pool.wait(pool.job(varsYaml=text), phase="Failed")
        assert status["reason"] == "InvalidSpec" and status["message"].endswith(words)
    source = {"configMapRef": pool.config_map("deep", {"requirements.yml": "- " * 100_000})}
    assert pool.run(source=source)[0]["message"] == "requirements.yml is nested more than 100 levels deep"


@pytest.mark.endurance
def test_the_deepest_job_that_kubernetes_takes_stops_no_other(stack):
    limit, value = sys.getrecursionlimit(), 1
    for _ in range(9900):
        value = [value]
    sys.setrecursionlimit(20_000)
    stack.cleanup.callback(sys.setrecursionlimit, limit)
    listed = stack.job(vars={"a": value})
    stack.start()
    for name in (listed, stack.job(vars={"a": value})):
        assert stack.wait(name, phase="Failed")["reason"] == "InvalidSpec"
    stack.output()
    assert stack.troupe("get").stdout.count("levels deep") == 2


@pytest.mark.endurance
def test_after_a_rotation_a_job_whose_secret_has_gone_says_so_and_frees_its_lock(stack, tmp_path):
    stack.start()
    gate, secret = BlockingTask(tmp_path), [{"secretRef": stack.secret("gone", {"word": "abcdefgh12"})}]
    holder = stack.job(gate.task, locks=["k"])
    gate.reached()
    retry = {"maxRetries": 1, "backoffSeconds": 0}
    started = stack.job(gate.task, {"assert": {"that": "troupe_attempt == 2"}}, varsFrom=secret, retry=retry)
    gate.reached(2)
    lacking, behind = stack.job(say("{{ word | length }}"), varsFrom=secret, locks=["k"]), stack.job(locks=["k"])
    for name in (lacking, behind):
        stack.wait(name, reason="WaitingForLock")
    stack.delete("gone", "secrets")
    stack.patch(started, suspend=True)
    until(lambda: stack.sql("SELECT 1 FROM job WHERE suspended"), "the suspension")
    rotated = {"ENCRYPTION_SECRET": secrets.token_hex(16)}
    stack.operator.env |= rotated
    stack.operator.restart()
    assert "'gone'" in stack.wait(lacking, phase="Pending", reason="SecretMissing")["message"]
    gate.open()
    stack.succeeded(holder)
    stack.wait(started, phase="Running", reason="SecretMissing")
    stack.rte.env |= rotated
    stack.rte.restart()
    stack.succeeded(behind)
    stack.patch(started, suspend=False)
    stack.secret("gone", {"word": "abcdefgh12"})
    assert stack.succeeded(lacking) and stack.succeeded(started)["attempts"] == 2


@pytest.mark.long
@pytest.mark.skipif(os.getuid() != 0, reason="a small disk for PostgreSQL needs root")
def test_a_full_database_is_reported_everywhere_and_loses_nothing(fragile):
    (disk := fragile.folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,uid=nobody,mode=700", "tmpfs", disk], check=True)
    fragile.cleanup.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
    fragile.start()
    query(fragile.database_url, f"CREATE TABLESPACE small LOCATION '{disk}'")
    for kind in ("TABLE", "INDEX"):
        until(lambda kind=kind: moved(fragile, kind), "the tables to move")
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(16 * 2**20))

    name = fragile.job(**printing(fragile, 5000))
    until(lambda: fragile.operator.metrics()["troupe_database_writable"] == 0, "the metric")
    assert fragile.operator.metrics()["troupe_database_up"] == 1
    waiting = fragile.job()
    for job in (name, waiting):
        assert fragile.wait(job, reason="LedgerFull")["message"] == LEDGER_FULL
    doctor = fragile.troupe("doctor")
    assert doctor.returncode == 1 and LEDGER_FULL in doctor.stdout

    (disk / "filler").unlink()
    assert fragile.succeeded(waiting) and fragile.succeeded(name) and fragile.log(name).count("\nline ") >= 4999
    until(lambda: fragile.operator.metrics()["troupe_database_writable"] == 1, "the metric")
    fragile.postgres.crash()


def moved(stack, kind):
    with contextlib.suppress(psycopg.errors.DeadlockDetected):
        stack.sql(f"ALTER {kind} ALL IN TABLESPACE pg_default SET TABLESPACE small")
        return True


@pytest.mark.long
def test_a_new_job_says_that_the_database_is_away_or_read_only(fragile):
    fragile.start()
    fragile.address.close()
    name = fragile.job()
    assert fragile.wait(name, phase="Pending")["reason"] == "LedgerUnavailable"
    setting = f'ALTER DATABASE "{fragile.namespace}" SET default_transaction_read_only ='
    query(f"{fragile.postgres.url}/postgres", f"{setting} on")
    fragile.address.listen()
    until(lambda: "the database is read-only" in fragile.troupe("doctor").stdout, "the doctor to say so")
    assert fragile.wait(fragile.job(), phase="Pending")["message"].endswith("the database is read-only")
    query(f"{fragile.postgres.url}/postgres", f"{setting} off")
    fragile.succeeded(name)
