"""Runs the backup guide's own commands, and restores into namespaces and a database that are new.

There are no pods here. So what the guide runs in PostgreSQL's pod runs on this machine, and `helm install` starts
Troupe's programs with the keys that it finds in the cluster, as the chart does.
"""

import base64
import json
import re
import secrets
import signal
import subprocess

import pytest

from hack.kubernetes import ROOT, collection_of
from hack.postgres import create_database, tool
from hack.processes import until
from tests.support.launching import RBAC, Team
from tests.support.plays import playbook, say, shell
from tests.support.stack import User
from troupe_core import API_VERSION
from troupe_core.api.kinds import KINDS
from troupe_core.kube.client import path

KINDS_IN_USE = {"Secret": "v1", "ConfigMap": "v1", "Role": f"{RBAC}/v1", "RoleBinding": f"{RBAC}/v1"}
KINDS_IN_USE |= {kind.kind: API_VERSION for kind in KINDS}
# A restored Job or Launch could run again, and a LogRequest lasts only seconds.
SAVED_KINDS = [kind for kind in KINDS if kind.kind not in ("Job", "Launch", "LogRequest")]
SAVED = {"secrets", "configmaps", "rolebindings", *(kind.plural for kind in SAVED_KINDS)}


def follow(heading, stack, team, install=None):
    """Runs the first block of commands under that heading of the guide."""
    guide = (ROOT / "docs/guides/backup-restore.md").read_text().partition(f"## {heading}\n")[2]
    script = re.search(r"```sh\n(.*?)```", guide, re.DOTALL)[1]
    for pattern, local in (
        (r"kubectl -n troupe exec (-i )?troupe-postgresql-0 -- (\w+)", lambda found: tool(found[2])),
        (r"(-d |--format=custom )troupe\b", rf"\1{stack.database_url}"),
        (r"-n troupe\b", f"-n {stack.namespace}"),
        (r"\btroupe team-b\b", f"{stack.namespace} {team.namespace}"),
        (r"before/troupe\.", f"before/{stack.namespace}."),
        (r"(?m)^helm (?!install).*", ""),
    ):
        script = re.sub(pattern, local, script)
    for number, part in enumerate(re.split(r"(?m)^helm install .*", script)):
        if number:
            install()
        done = subprocess.run(["bash", "-eu", "-c", part], cwd=stack.folder, env=stack.user_env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()


def collections(user):
    wanted = ({"apiVersion": version, "kind": kind} for kind, version in KINDS_IN_USE.items())
    return [collection_of(one | {"metadata": {"namespace": user.namespace}}) for one in wanted]


def contents(user):
    return {
        (where.rpartition("/")[2], item["metadata"]["name"]): [item.get(part) for part in ("spec", "data", "subjects")]
        for where in collections(user)
        if where.rpartition("/")[2] in SAVED
        for item in user.api.get(where)["items"]
    }


def delete_namespace(user):
    """Does the work of the controller manager, which the local API server lacks."""
    for where in collections(user):
        user.api.call("DELETE", where)
    ending = user.api.call("DELETE", where := f"/api/v1/namespaces/{user.namespace}")
    user.api.call("PUT", f"{where}/finalize", ending | {"spec": {"finalizers": []}})
    until(lambda: not user.api.get(where), "the namespace to go")


def test_the_guide_saves_every_kind_that_holds_settings():
    commands = re.findall(r"kubectl -n \$ns get (\S+)", (ROOT / "docs/guides/backup-restore.md").read_text())
    assert {kind.short_name for kind in SAVED_KINDS} <= {*",".join(commands).split(",")}


@pytest.mark.endurance
def test_the_guide_restores_the_archive_and_the_settings_into_a_new_cluster_and_repeats_nothing(
    stack, postgres_url, tmp_path
):
    stack.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": (name := f"{stack.namespace}-team")}})
    team, ran = Team(User(stack.api, name), stack.user_env), tmp_path / "ran"
    keys = {"ENCRYPTION_SECRET": stack.encryption_secret}
    stack.create("Secret", "troupe-keys", "v1", {"labels": {"app.kubernetes.io/name": "troupe"}}, stringData=keys)
    stack.declare_runner(unavailablePolicy="Wait")
    stack.patch(
        "declared", "runners", allowedNamespaces=[team.namespace]
    )  # The dump has a later generation than the copy.

    def install():
        saved = stack.get("troupe-keys", "secrets")["data"]["ENCRYPTION_SECRET"]
        stack.encryption_secret, stack.state = base64.b64decode(saved).decode(), stack.folder / secrets.token_hex(2)
        stack.add_operator(WATCH_NAMESPACES=f"{stack.namespace},{team.namespace}")
        stack.add_rte(RTE_REGISTER=0)
        stack.await_replicas(1, "declared")

    def marking(word):
        return shell(f"echo {word} >>{ran}")

    def archived():
        return team.result("history", "--host", "localhost").stdout

    install()
    given = [
        {"secretRef": team.secret("pin", {"pin": "a-secret"})},
        {"configMapRef": team.config_map("site", {"site": "eu"})},
    ]
    team.template(marking("launch"), say("{{ site }} {{ pin }}"), name="deploy", job={"varsFrom": given})
    team.create("Project", "ops", spec={"source": {"configMapRef": {"name": "site"}}})
    team.create("Inventory", "fleet", spec={"inline": "web1"})
    freeze = {"type": "Deny", "start": "2001-01-01 00:00", "end": "2001-01-02 00:00"}
    team.create("MaintenanceWindow", "freeze", spec=freeze)
    desk = team.launcher("desk")
    team.notifier("failures", "http://127.0.0.1:1/never", selector={"matchLabels": {"never": "set"}})
    team.create(
        "CronJob",
        "leap",
        spec={"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"playbook": playbook(marking("tick"))}}},
    )
    team.api.call(
        "PATCH", path("cronjobs", name, "leap", "status"), {"status": {"lastScheduleTime": "2001-01-01T00:00:00Z"}}
    )
    team.wait("leap", "cronjobs", lastSuccessfulTime=bool)
    assert desk.outcome(desk.launch("deploy", name="before"))["phase"] == "Succeeded"
    until(lambda: "leap-" in (listed := archived()) and "before-" in listed, "the archive")
    stack.rtes[0].stop(signal.SIGTERM)
    team.wait(team.job(marking("queued"), name="queued"), phase="Queued")
    saved = [contents(user) for user in (stack, team)]

    follow("Back up", stack, team)
    stack.rtes[0].restart()
    team.succeeded("queued")
    for program in (*stack.operators, *stack.rtes):
        program.stop()
    for user in (stack, User(stack.api, name)):
        delete_namespace(user)
    stack.database_url = create_database(postgres_url, f"{stack.namespace}-new")
    follow("Restore into a new cluster", stack, team, install)

    team.await_right("create", "jobs")
    assert [contents(user) for user in (stack, team)] == saved
    until(lambda: "leap-" in (listed := archived()) and "before-" in listed, "the restored archive")
    assert "eu ********" in team.troupe("logs", "launch/before")
    assert desk.outcome(desk.launch("deploy", name="after"))["phase"] == "Succeeded"
    team.wait("leap", "cronjobs", nextScheduleTime=bool)
    assert json.loads(team.result("get", "queued", "-o", "json").stdout)["status"]["phase"] == "Aborted"
    assert ran.read_text().split() == ["tick", "launch", "queued", "launch"]
