"""Follows the guides to troubleshooting and to moving from AWX."""

import json
import textwrap

import pytest

from hack.processes import until
from tests.support import awx
from tests.support.guides import follow
from tests.support.plays import playbook

pytestmark = pytest.mark.long


def test_the_troubleshooting_guide_gets_a_waiting_and_then_failing_job_to_succeed(pool, tmp_path):
    follow("guides/troubleshoot", tmp_path, pool.user_env)
    phases = {job["metadata"]["name"]: job["status"]["phase"] for job in pool.list()}
    assert sorted(phase for name, phase in phases.items() if name.startswith("check-tokens")) == ["Failed", "Succeeded"]
    pool.delete("check-tokens")
    until(lambda: not pool.get("check-tokens"), "the Job to go")
    archived = pool.troupe("get", "check-tokens")
    assert "from the archive" in archived.stderr and "TaskFailed: A task failed" in archived.stdout


def test_the_awx_guide_runs_an_imported_job_template_over_ssh(pool, git, sshd, tmp_path):
    restart = {"name": "Restart {{ service }}", "raw": "echo restarted {{ service }} over ${SSH_CONNECTION:+ssh}"}
    report = {"debug": {"var": "result.stdout"}}
    git.commit("ops", {"restart.yml": playbook(restart | {"register": "result"}, report, hosts="web1")["inline"]})
    login = awx.credential("Git", "Source Control", username=git.login["username"], password=awx.ENCRYPTED)
    ssh = awx.credential("Servers", "Machine", username=sshd.user, ssh_key_data=awx.ENCRYPTED)
    survey = [awx.question("service", "multiplechoice", choices=["nginx", "redis"])]
    template = awx.template("Restart service", survey, credentials=[ssh], playbook="restart.yml")
    address = json.dumps({"ansible_host": "127.0.0.1", "ansible_port": sshd.port})
    export = awx.export(
        *(awx.exported("organization", "Ops"), login, ssh, template),
        awx.project(scm_url=f"{git.url}/ops", credential=login["natural_key"]),
        awx.inventory(hosts=[{"name": "web1", "variables": address}]),
        awx.schedule("Nightly", template, extra_data={"service": "nginx"}),
    )
    (tmp_path / "awx.json").write_text(json.dumps(export))
    own_values = [
        ("web-ops", pool.namespace),
        ("username: deploy", f"username: {sshd.user}"),
        ("YOUR GIT TOKEN", f"{json.dumps(git.login['password'])}\n  ca.crt: {json.dumps(git.login['ca.crt'])}"),
        ("    THE LINES OF YOUR PRIVATE KEY", textwrap.indent(sshd.key, "    ")),
        ("THE LINES OF YOUR KNOWN HOSTS", sshd.known_hosts),
    ]
    assert "restarted nginx over ssh" in follow("guides/move-from-awx", tmp_path, pool.user_env, own_values)
    assert not pool.get("restart-service-nightly", "cronjobs")["spec"]["suspend"]
