"""Follows docs/guides/ci-pipeline.md, and checks what the pipeline's account may do under each of its two Roles."""

import subprocess

import pytest

from hack import tools
from hack.processes import until
from tests.support.guides import follow
from tests.support.launching import Person
from tests.support.plays import playbook, say
from tests.support.stack import LOCALHOST

GENERATED_NAME = r"(site|deploy)-\w+"
SITE = playbook(say("Deploying {{ troupe_revision }}", name="Deploy"), hosts="web")["inline"]
INVENTORY = "[web]\n" + LOCALHOST["inline"].replace("localhost", "web1")


@pytest.mark.long
def test_the_pipeline_runs_its_own_commit_with_only_the_documented_rights(pool, git, tmp_path):
    commit = git.commit("ops", {"site.yml": SITE, "production": INVENTORY})
    git.git("ops", "clone", "-q", ".", checkout := tmp_path / "checkout")
    git.commit("ops", {"site.yml": "The branch has moved on since the pipeline started."})
    pool.secret("git-login", git.login)
    pool.secret("ssh-login", {"username": "deploy"})
    replacements = [
        ("https://git.example.com/ops.git", f"{git.url}/ops"),
        ("-n ops", f"-n {pool.namespace}"),
        ("namespace: ops", f"namespace: {pool.namespace}"),
    ]
    env = pool.user_env | {"KUBECONFIG": str(checkout / "pipeline.kubeconfig")}

    def follow_sections(*titles):
        return follow("guides/ci-pipeline", checkout, pool.user_env, replacements, [GENERATED_NAME], titles)

    follow_sections("Give the pipeline an account")
    assert "not checked" in doctor_notes(pool, env | {"TROUPE_URL": ""})["operator"]
    assert f"Deploying {commit}" in follow_sections("Run a Job")
    (note,) = doctor_notes(pool, env).values()
    assert note.endswith(f"not checked: you cannot see the Runners in '{pool.namespace}'")
    check_that_a_cancelled_run_aborts_and_can_be_rerun(pool, env, tmp_path / "project")

    assert f"Deploying {commit}" in follow_sections("Restrict the pipeline to a Template")
    account = Person(pool.api, pool.namespace, env, f"system:serviceaccount:{pool.namespace}:pipeline")
    assert not account.may("create", "jobs") and not account.may("launch", "templates", "another")


def doctor_notes(pool, env):
    """Runs `troupe doctor`, which must find no failure, and returns the lines that are not "ok", by their subject."""
    result = pool.troupe("doctor", env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return {line.split()[1]: line for line in result.stdout.splitlines() if not line.startswith("ok")}


def check_that_a_cancelled_run_aborts_and_can_be_rerun(pool, env, project):
    """The Job waits for a missing Secret until it is cancelled. `--project` uses the Role's rule for ConfigMaps."""
    project.mkdir()
    (project / "site.yml").write_text(SITE)
    flags = ["--project", ".", "--name", "cancelled", "--ssh-secret", "missing", "--abort-on-exit"]
    with subprocess.Popen([tools.program("troupe"), "run", "site.yml", *flags], cwd=project, env=env) as step:
        try:
            until(lambda: pool.status("cancelled"), "the Job")
        finally:
            step.terminate()
    assert step.returncode == 143 and pool.ended("cancelled")["phase"] == "Aborted"
    rerun = pool.troupe("rerun", "cancelled", "--detach", env=env)
    assert rerun.returncode == 0, rerun.stderr
