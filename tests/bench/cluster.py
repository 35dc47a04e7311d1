"""Compares Troupe with one pod for each playbook, on the real cluster that KUBECONFIG names.

Troupe is installed from the chart with its default pool. The peer runs the same playbook in the same image as a
batch/v1 Job.
"""

import contextlib
import json
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import psutil

from hack.processes import until
from tests.bench.report import Result, in_turns
from tests.bench.start import PLAYBOOK, first_task_time, run_job, watch_until
from tests.bench.usage import MEBI, cpu_by_program
from tests.support.release import Release, Witness, memory_limit
from troupe_core.kube.client import path

ROUNDS, BURST = 9, 100
# Each program is recognised by this text in a process's command line. The first match counts.
PROGRAMS = {
    "the API server": "bin/kube-apiserver",
    "Ansible": "troupe_engine.process.server",
    "the operator": "troupe-operator",
    "the RTEs": "troupe-rte",
    "PostgreSQL": "postgres",
    "the rest of Kubernetes": "bin/kube",
    "etcd": "etcd",
}
# This reads a container's peak memory, with cgroups v2 or else v1.
READ_PEAK_MEMORY = "cd /sys/fs/cgroup; cat memory.peak || cat memory/memory.max_usage_in_bytes"


class PodPerJob:
    """The peer, which runs each playbook as a batch/v1 Job."""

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

    def time_one_job(self):
        """Run one Job, and return the seconds until its first task and until it is complete."""
        sent, created = time.time(), self.create()
        watch_until(self.release.api, self.where, created, lambda job: job["status"].get("completionTime"))
        complete = time.time()
        (pod,) = self.release.pod_names(f"job-name={created['metadata']['name']}")
        log = self.release.api.call("GET", path("pods", self.release.namespace, pod, "log") + "?timestamps=true")
        first_task = next(datetime.fromisoformat(line.split()[0]) for line in log.splitlines() if "TASK [" in line)
        return first_task.timestamp() - sent, complete - sent

    def burst(self):
        rate = burst_rate(self.release.api, self.where, self.create)
        self.clear()
        return rate

    def clear(self):
        self.release.api.call("DELETE", f"{self.where}?propagationPolicy=Background")
        until(lambda: not self.release.pods("job-name"), "the peer's pods to go", 300, pause=2)
        # The kubelet keeps cleaning up for a while, which must not slow down the next measurement.
        until(lambda: psutil.cpu_percent(3) < 15, "the machine to be quiet", 300)


def time_one_troupe_job(release):
    sent, complete, name = run_job(release)
    return first_task_time(
        map(json.loads, release.troupe("logs", name, "-o", "json").splitlines())
    ) - sent, complete - sent


def burst_rate(api, where, create, count=BURST):
    """Create `count` Jobs at once, and return the Jobs per second until a watch has seen the last one complete."""
    version, complete = api.call("GET", f"{where}?limit=1")["metadata"]["resourceVersion"], set()
    with contextlib.closing(api.connect()) as connection, ThreadPoolExecutor(4) as creators:
        events = api.send(connection, "GET", f"{where}?watch=1&resourceVersion={version}")
        began = time.time()
        creating = [creators.submit(create, number) for number in range(count)]
        # Fail now if the API server refuses the Jobs, or the watch would wait for ever.
        creating[0].result()
        while len(complete) < count:
            job = json.loads(events.readline())["object"]
            conditions = {condition["type"] for condition in job["status"].get("conditions", [])}
            assert "Failed" not in conditions, job["status"]
            if "Complete" in conditions:
                complete.add(job["metadata"]["name"])
        return count / (time.time() - began)


def troupe_burst(release):
    """Return the Jobs per second, followed by each program's milliseconds of CPU per Job."""
    before = cpu_by_program(PROGRAMS)
    rate = burst_rate(release.api, path("jobs", release.namespace), lambda _: release.job(playbook=PLAYBOOK))
    spent = cpu_by_program(PROGRAMS) - before
    return rate, *(1000 * spent[name] / BURST for name in PROGRAMS)


def measure_burst(release, witness, count):
    """Create `count` Jobs at once, and report the time, whether each ran exactly once, and the pods' peak memory."""

    def create(number):
        release.job(witness.task(f"{count}-{number}"))

    rate = burst_rate(release.api, path("jobs", release.namespace), create, count)
    ran = Counter(witness.words())
    title = f"{count:,} Jobs at once"
    yield Result(f"{title}: until the last is complete", "s", count / rate)
    yield Result(
        f"{title}: not run exactly once", "Jobs", sum(ran[f"{count}-{n}"] != 1 for n in range(count)), at_most=0
    )
    for component, part in (("operator", "operator"), ("rte", "runnerDefaults"), ("postgresql", "postgresql")):
        pods = release.pods(f"app.kubernetes.io/component={component}")
        assert not any(pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods)
        most = max(
            int(release.kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", READ_PEAK_MEMORY)) for pod in pods
        )
        yield Result(f"{title}: peak memory of the {component} pod", "MiB", most / MEBI, at_most=memory_limit(part))


def measure():
    with tempfile.TemporaryDirectory() as folder, Release.installed(Path(folder)) as release:
        release.replicas(2)
        peer = PodPerJob(release)
        ours, of_peer = in_turns(ROUNDS, lambda: time_one_troupe_job(release), peer.time_one_job)
        yield Result("Create to first task, on a cluster", "s", ours[0], of_peer[0], "batch/v1 Job", at_most=1 / 3)
        yield Result("Create to complete, on a cluster", "s", ours[1], of_peer[1], "batch/v1 Job", at_most=1 / 6)
        peer.clear()
        (rate, *profile), of_peer = in_turns(3, lambda: troupe_burst(release), peer.burst, warm_up=0)
        yield Result(
            f"Burst of {BURST} one-task Jobs, on a cluster", "per s", rate, of_peer, "batch/v1 Job", at_least=5
        )
        # No CPU time is seen if the cluster runs on other machines.
        if any(profile):
            for name, spent in zip(PROGRAMS, profile, strict=True):
                yield Result(f"CPU for each Job of that burst: {name}", "ms", spent)
        witness = Witness(release)
        for count in (100, 1000):
            yield from measure_burst(release, witness, count)
