"""Tests a derived image, monitoring with Prometheus, a reinstall, and the deletion of the namespace."""

import json
import os
import re
from urllib.parse import urlencode

import pytest
import yaml

from hack import tools
from hack.kubernetes import ROOT
from hack.processes import Process, fetch, free_port, until
from tests.support.plays import playbook, say, shell
from tests.support.release import CHART, OPERATORS, SHARED_ROLES, generated_secrets, output
from troupe_core.kube.client import path

RTES = "troupe.run/runner=default"


def test_the_image_has_common_libraries_and_a_derived_one_needs_no_access_to_galaxy(release):
    filters = "{{ 'pw' | password_hash('sha512', 'salt') | length }}"
    programs = shell("git lfs version && python -c 'import jmespath, netaddr, paramiko, requests, winrm'")
    release.succeeded(release.job(programs, say(filters)))
    if not os.environ.get("DERIVED_IMAGE"):
        pytest.skip("DERIVED_IMAGE must name a build of tests/e2e/derived")
    project = {
        "requirements.yml": "{roles: [team.baked], collections: [team.baked]}",
        "ansible.cfg": "[defaults]\nroles_path = own\ncollections_path = own",
    }
    plays = playbook(say("{{ 3 | team.baked.ordinal }}"), roles=["team.baked"])
    name = release.job(
        source={"configMapRef": release.config_map("needy", project)}, playbook=plays, runnerRef={"name": "derived"}
    )
    release.succeeded(name, seconds=200)
    assert "from the baked role" in (log := release.troupe("logs", name)) and "3rd" in log


def test_prometheus_answers_every_query_of_the_dashboard_and_the_rules(release):
    template = {"spec": {"playbook": {"inline": "[]"}}}
    release.create("CronJob", "yearly", spec={"schedule": "@yearly", "jobTemplate": template})
    release.notifier("idle", "http://notifier.invalid/", selector={"matchLabels": {"matches": "nothing"}})
    yearly = {"schedule": "@yearly", "duration": "1h", "selector": {"matchLabels": {"matches": "nothing"}}}
    release.create("MaintenanceWindow", "yearly", spec={"type": "Deny"} | yearly)
    release.succeeded(release.job())
    proxy, port = free_port(), free_port()
    pods = release.pod_names(OPERATORS) | release.pod_names(RTES)
    targets = [
        {
            "targets": [f"127.0.0.1:{proxy}"],
            "labels": {
                "pod": pod,
                "__metrics_path__": path("pods", release.namespace, f"{pod}:8000", "proxy", "metrics"),
            },
        }
        for pod in pods
    ]
    scrape = {"job_name": "troupe", "scrape_interval": "2s", "honor_labels": True, "static_configs": targets}
    (release.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    prometheus = [
        tools.program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    started = [
        Process(release.folder / "proxy.log", [tools.program("kubectl"), "proxy", f"--port={proxy}"]),
        Process(release.folder / "prometheus.log", prometheus, cwd=release.folder),
    ]

    def ask(query):
        code, text = fetch(f"http://127.0.0.1:{port}/api/v1/query", "POST", body=urlencode({"query": query}).encode())
        return [float(series["value"][1]) for series in json.loads(text)["data"]["result"]] if code == 200 else []

    try:
        finished = 'sum(troupe_jobs_finished_total{phase="Succeeded"})'
        until(lambda: ask("sum(up)") == [len(pods)], "the first scrapes")
        (before,) = ask(finished)
        for name in [release.job() for _ in range(5)]:
            release.succeeded(name)
        until(lambda: ask(finished) == [before + 5], "the counters to add up")
        succeeded = sum(job["status"]["phase"] == "Succeeded" for job in release.list())
        until(
            lambda: ask(f'sum(troupe_jobs{{phase="Succeeded",namespace="{release.namespace}"}})') == [succeeded],
            "the gauges",
        )

        panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
        queries = [
            re.sub(r"\$(namespace|runner)", ".*", target["expr"]).replace("$__rate_interval", "1m")
            for panel in panels
            for target in panel["targets"]
        ]
        # An alert's first comparison drops the healthy series, unless it is asked for a boolean.
        rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
        queries += [re.sub(r" (==|>) (\d+)", r" \1 bool \2", rule["expr"], count=1) for rule in rules]
        for query in queries:
            until(lambda query=query: any(value == value for value in ask(query)), f"data for {query}", 20)
    finally:
        for process in started:
            process.stop()


def test_a_reinstall_over_the_kept_volume_has_the_old_output(any_release):
    release, secrets_before = any_release, generated_secrets(any_release)
    release.kubectl("apply", "-f", ROOT / "examples/hello.yaml")
    release.succeeded("hello")
    output("helm", "uninstall", "troupe", "-n", release.namespace, "--wait")
    assert all(map(release.cluster_role, SHARED_ROLES))
    release.helm("install", {})
    assert generated_secrets(release) == secrets_before
    release.delete("hello")
    assert "Hello from Troupe" in release.troupe("logs", "hello")
    assert "hello" in release.troupe("history", "--host", "localhost", "--limit", 0)
    assert re.search(r"ok +space +the database holds \d+Mi of 7Gi", release.troupe("doctor", check=False).stdout)
    release.succeeded(release.job())


def test_deleting_the_namespace_finishes(any_release):
    release = any_release
    release.wait(release.job(shell("sleep 3600")), phase="Running")
    release.job(runnerRef={"name": "missing"})
    release.kubectl("delete", "namespace", release.namespace, "--timeout=5m")
    assert release.api.get(f"/api/v1/namespaces/{release.namespace}") is None
