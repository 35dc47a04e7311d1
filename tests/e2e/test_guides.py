"""Follows the guides that need a real cluster: a second team, a DMZ, an upgrade, and a backup with its restore.

tests/integration/test_backup.py follows the section on restoring into a new cluster.
"""

import os

import pytest

from hack.processes import until
from tests.support.plays import playbook, say, shell
from tests.support.release import generated_secrets
from tests.support.stack import User
from troupe_core.kube.client import path


@pytest.fixture
def dmz_namespace(any_release):
    """A namespace that stands for the DMZ's cluster. Its pool is removed afterwards."""
    yield (namespace := any_release.reserve_namespace("dmz"))
    any_release.delete_troupe_resources()
    any_release.api.call("DELETE", path("deployments", namespace))
    any_release.api.call("DELETE", path("runners", any_release.namespace) + "?fieldSelector=metadata.name=dmz")


def test_a_pool_in_a_dmz_joins_and_both_its_replicas_run_a_source_that_another_pool_has_fetched(
    any_release, dmz_namespace
):
    release, git, container = any_release, any_release.git, any_release.container()
    site = playbook(say("Hello from the DMZ"), hosts="localhost")["inline"]
    commit = git.commit({"site.yml": site, "word": "relayed"})
    repository, _, tag = container["image"].rpartition(":")
    image = f"repository: {repository}, tag: '{tag}', pullPolicy: {container['imagePullPolicy']}"
    replace = [
        ("--context dmz ", ""),
        ("--kube-context dmz ", ""),
        ("troupe-dmz", dmz_namespace),
        ("type=LoadBalancer", "type=ClusterIP"),
        ("troupe.example.com", f"troupe-sockets.{release.namespace}.svc"),
        ("repository: registry.example.com/troupe, tag: 0.3.0", image),
        ("maxJobs: 5", "maxJobs: 1"),
        ("https://git.example.com/ops.git", git.source["git"]["url"]),
    ]
    release.follow("guides/dmz", replace)
    assert release.succeeded("in-the-dmz")["runner"] == "dmz"
    assert release.get("dmz", "runners")["spec"]["sourcesFrom"]["name"] == "default"

    spec = {"source": git.source, "runnerRef": {"name": "dmz"}}
    busy = release.wait(release.job(shell("sleep 600"), **spec), phase="Running")["replica"]
    status = release.succeeded(release.job({"assert": {"that": "lookup('file', 'word') == 'relayed'"}}, **spec))
    assert status["revision"] == commit and status["replica"] != busy


def test_a_second_team_gets_a_pool_of_its_own_and_cannot_use_the_first_teams(any_release):
    release, team = any_release, User(any_release.api, any_release.reserve_namespace("b"))
    release.follow("guides/second-team", [("team-b", team.namespace)])
    assert team.succeeded("hello")["runner"] == team.namespace
    name = team.job(say("{{ pin }}"), varsFrom=[{"secretRef": team.secret("pin", {"pin": "team-secret"})}])
    assert team.succeeded(name)["replica"].startswith(f"rte-troupe-rte-{team.namespace}-")
    name = team.job(runnerRef={"name": "default", "namespace": release.namespace})
    assert team.wait(name, reason="RunnerNotAllowed")["message"].endswith("leave out spec.runnerRef")


def test_an_upgrade_replaces_every_pod_keeps_the_secrets_and_loses_and_repeats_no_job(release):
    # Any change of the pods stands for a new release, if there is no second image.
    change = "operator.podAnnotations.upgraded=yes,runnerDefaults.podAnnotations.upgraded=yes"
    if image := os.environ.get("DERIVED_IMAGE"):
        change = "image.repository={},image.tag={}".format(*image.rsplit(":", 1))
    witness, everything = release.witness, "app.kubernetes.io/component+in+(operator,rte)"
    old_pods, secrets_before = release.pod_names(everything), generated_secrets(release)
    pools = ("outbound", "inbound", "rhel8")
    long_jobs = {f"upgrade-long-{number}": pool for number, pool in enumerate(("default",) * 3 + pools)}

    with witness.steady_stream("upgrade", pause=4) as names:
        for name, pool in long_jobs.items():
            tasks = witness.task(name), witness.await_signal("upgraded"), say("the end")
            names.insert(0, release.job(*tasks, name=name, runnerRef={"name": pool}))
        for name in long_jobs:
            release.wait(name, phase="Running")
        # kubectl now owns the replica count, and Helm must take it back.
        release.kubectl("scale", "deployment/troupe-rte-default", "--replicas=2")
        release.follow("guides/upgrade", [("image.tag=0.3.0", change)])
        assert all(release.status(name)["phase"] == "Running" for name in long_jobs)
        witness.signal("upgraded")
        until(lambda: not old_pods & release.pod_names(everything), "the old pods to go", 400, pause=1)

    release.replicas(3)
    assert generated_secrets(release) == secrets_before
    later_jobs = [release.job(runnerRef={"name": pool}) for pool in pools]
    for name in [*long_jobs][2:]:
        assert "the end" in release.troupe("logs", name)
    for name in later_jobs:
        release.succeeded(name)


def test_a_restore_of_the_database_brings_back_the_backup_and_jobs_run_again(any_release):
    release, page = any_release, "guides/backup-restore"
    release.succeeded(release.job(say("from before the backup"), name="before"))
    release.follow(page, [("in troupe team-b", f"in {release.namespace}")], sections=["Back up"])
    assert "troupe-keys" in (release.folder / "backup/before/troupe.keys.yaml").read_text()
    release.succeeded(release.job(say("from after the backup"), name="after"))

    def restore():
        """Returns False after a deadlock, for which the guide says to run the command again."""
        try:
            return release.follow(page, sections=["Restore the database"])
        except AssertionError as error:
            if "deadlock detected" not in str(error):
                raise
            return False

    until(restore, "the restore", 300)
    release.succeeded(release.job())
    assert "from before the backup" in release.troupe("logs", "before")
    assert release.status("after")["phase"] == "Succeeded"
    assert "from after the backup" not in release.troupe("logs", "after", check=False).stdout
