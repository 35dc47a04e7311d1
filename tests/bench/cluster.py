"""On KUBECONFIG's cluster: the chart's default pool, beside the same playbook and image as a batch/v1 Job."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from hack.processes import until
from tests.bench.report import Result, in_turns
from tests.bench.start import PLAYBOOK, first_task_time, run_job, watch_until
from tests.support.release import Release
from troupe_core.kube import path

ROUNDS, BURST = 9, 100


class PodPerJob:
    def __init__(self, release):
        self.release, self.where = release, f"/apis/batch/v1/namespaces/{release.namespace}/jobs"
        script = 'printf %s "$PLAYBOOK" >/tmp/site.yml && exec ansible-playbook -i localhost, -c local /tmp/site.yml'
        env = {"PLAYBOOK": PLAYBOOK["inline"], "HOME": "/tmp", "USER": "troupe", "PYTHONUNBUFFERED": "1"}
        pod = release.pod_spec(
            command=["sh", "-c", script], env=[{"name": name, "value": value} for name, value in env.items()]
        )
        self.spec = {"template": {"spec": pod | {"restartPolicy": "Never", "automountServiceAccountToken": False}}}

    def create(self, *_):
        return self.release.api.call("POST", self.where, {"metadata": {"generateName": "peer-"}, "spec": self.spec})

    def once(self):
        sent, created = time.time(), self.create()
        watch_until(self.release.api, self.where, created, lambda job: job["status"].get("completionTime"))
        complete = time.time()
        (pod,) = self.release.pod_names(f"job-name={created['metadata']['name']}")
        log = self.release.api.call("GET", path("pods", self.release.namespace, pod, "log") + "?timestamps=true")
        first_task = next(datetime.fromisoformat(line.split()[0]) for line in log.splitlines() if "TASK [" in line)
        return first_task.timestamp() - sent, complete - sent


def troupe_once(release):
    sent, complete, name = run_job(release)
    return first_task_time(
        map(json.loads, release.troupe("logs", name, "-o", "json").splitlines())
    ) - sent, complete - sent


def burst_rate(api, where, create):
    """Jobs per second, from the first create until a watch has seen the last one complete."""
    version, connection = api.call("GET", f"{where}?limit=1")["metadata"]["resourceVersion"], api.connect()
    events, complete = api.send(connection, "GET", f"{where}?watch=1&resourceVersion={version}"), set()
    began = time.time()
    with ThreadPoolExecutor(4) as creators:
        creators.map(create, range(BURST))
        while len(complete) < BURST:
            job = json.loads(events.readline())["object"]
            if any(condition["type"] == "Complete" for condition in job["status"].get("conditions", [])):
                complete.add(job["metadata"]["name"])
    connection.close()
    return BURST / (time.time() - began)


def measure():
    with tempfile.TemporaryDirectory() as folder, Release.installed(Path(folder)) as release:
        release.replicas(2)
        peer = PodPerJob(release)
        ours, theirs = in_turns(ROUNDS, lambda: troupe_once(release), peer.once)
        yield Result("Create to first task, on a cluster", "s", ours[0], theirs[0], "batch/v1 Job", at_most=1 / 3)
        yield Result("Create to complete, on a cluster", "s", ours[1], theirs[1], "batch/v1 Job", at_most=1 / 6)
        release.api.call("DELETE", f"{peer.where}?propagationPolicy=Background")
        until(lambda: not release.pods("job-name"), "the peer's pods to go", pause=1)
        rate = burst_rate(
            release.api,
            path("jobs", release.namespace),
            lambda number: release.job(name=f"burst-{number}", playbook=PLAYBOOK),
        )
        yield Result(
            f"Burst of {BURST} one-task Jobs, on a cluster",
            "per s",
            rate,
            burst_rate(release.api, peer.where, peer.create),
            "batch/v1 Job",
            at_least=6,
        )
