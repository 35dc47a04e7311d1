"""Runs the manifests in examples/ unchanged, except for the addresses that they ask the reader to fill in."""

import shutil

import pytest
import yaml

from hack.kubernetes import ROOT
from tests.support.plays import BlockingTask, shell
from tests.support.stack import QUICK_LEASE

EXAMPLES = ROOT / "examples"


def test_every_example(pool, git, sshd):
    shutil.copytree(EXAMPLES / "project", pool.playbooks / "project")
    files = (path for path in (EXAMPLES / "project").rglob("*") if path.is_file())
    git.commit("playbooks", {str(path.relative_to(EXAMPLES / "project")): path.read_text() for path in files})
    pool.secret("git-login", git.login)
    pool.secret("ssh-login", sshd.login())
    changes = {
        "git.yaml": [("https://git.example.com/team/playbooks.git", f"{git.url}/playbooks")],
        "ssh.yaml": [("=web1.example.com", f"=127.0.0.1 ansible_port={sshd.port}")],
        "grid.yaml": [(":10000]", ":00003]")],
    }
    for name in (*(path.name for path in EXAMPLES.glob("*.yaml")), "gitops/argocd-sync-hook.yaml"):
        pool.apply(name, *changes.get(name, []))
    expected = {
        "hello": "Hello from Troupe",
        "from-folder": "Hello, web1",
        "by-name": "Hello, staging1",
        "from-configmap": "Hello from a ConfigMap",
        "from-git": "Hello, web2",
        "over-ssh": "ok: [web1]",
        "with-secrets": "shows the token as ********",
        "build": "Name the release",
        "deploy": "Deploying 1.4.2",
        "grid": "ok: [record-00003]",
        "after-sync": "smoke test",
    }
    assert {
        job["metadata"]["name"] for job in pool.list() if "ownerReferences" not in job["metadata"]
    } == expected.keys()
    for name, words in expected.items():
        pool.succeeded(name)
        assert words in pool.log(name)
    assert pool.wait("nightly", "cronjobs", nextScheduleTime=bool)["nextScheduleTime"].endswith(":30:00Z")


@pytest.mark.endurance
def test_the_grid_survives_a_replica_that_is_killed_half_way(stack, tmp_path):
    stack.start(2, RTE_MAX_JOBS=2, **QUICK_LEASE | {"RTE_LEASE_SECONDS": 8})
    gate = BlockingTask(tmp_path)
    (job,) = yaml.safe_load_all((EXAMPLES / "grid.yaml").read_text().replace(":10000]", ":00120]"))
    (play,) = yaml.safe_load(job["spec"]["playbook"]["inline"])
    play["tasks"] += [
        shell(f"echo {{{{ inventory_hostname }}}} >>{tmp_path}/slices", when="inventory_hostname[-1] == '1'"),
        gate.task | {"when": "inventory_hostname == 'record-00061'"},
    ]
    stack.create(
        "Job",
        "grid",
        spec=job["spec"] | {"slices": {"size": 10, "parallel": 3}, "playbook": {"inline": yaml.dump([play])}},
    )
    gate.reached()
    runs = stack.wait("grid", runs=lambda runs: any(run["slice"] == 7 for run in runs or []))["runs"]
    victim = next(run["replica"] for run in runs if run["slice"] == 7)
    next(rte for rte in stack.rtes if victim.endswith(f"-{rte.port}")).stop()
    gate.open()

    status = stack.succeeded("grid", seconds=150)
    assert status["outputs"] == {"records": 120, "sum": 120 * 121 // 2}
    assert [(row["host"], row["result"]) for row in stack.read("grid", "hosts")["hosts"]] == [
        (f"record-{n:05}", "ok") for n in range(1, 121)
    ]
    lost = {run["slice"] for run in status["runs"] if run["phase"] == "Abandoned"}
    ran = (tmp_path / "slices").read_text().split()
    assert 7 in lost and len(lost) <= 2 and ran.count("record-00061") == 2
    assert all(ran.count(f"record-{number * 10 - 9:05}") == 1 for number in set(range(1, 13)) - lost)
