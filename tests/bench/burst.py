"""100 and 1,000 Jobs applied at once, on the chart's default shape: one operator and two replicas of ten slots."""

import time
from concurrent.futures import ThreadPoolExecutor

import yaml

from hack.processes import until
from tests.bench.report import Result
from tests.bench.start import SHIPPED_POLL, run_job
from tests.bench.usage import MEBI, peak, proportional
from tests.support.plays import shell
from tests.support.release import CHART
from tests.support.stack import Stack
from troupe_core.plan import memory_bytes


def limit(part):
    return (
        memory_bytes(yaml.safe_load((CHART / "values.yaml").read_text())[part]["resources"]["limits"]["memory"]) / MEBI
    )


def api_writes(api):
    lines = api.call("GET", "/metrics").splitlines()
    ours = (
        line
        for line in lines
        if line.startswith("apiserver_request_total") and ('resource="jobs"' in line or 'resource="events"' in line)
    )
    return sum(
        float(line.split()[-1]) for line in ours if any(f'verb="{verb}"' in line for verb in ("POST", "PUT", "PATCH"))
    )


def apply_at_once(stack, count, ran):
    """Returns the most memory that a replica took."""
    with ThreadPoolExecutor(8) as creators:
        creating = [
            creators.submit(stack.job, shell(f"echo {number} >>{ran}"), name=f"job-{number}") for number in range(count)
        ]
        most = 0
        while stack.sql("SELECT count(*) FROM feed WHERE counted") != [(count,)]:
            most = max(most, *(proportional(rte.pid) for rte in stack.rtes))
            time.sleep(1)
    assert all(created.result() for created in creating)
    assert {job["status"]["phase"] for job in stack.list()} == {"Succeeded"}
    assert sorted(map(int, ran.read_text().split())) == list(range(count))
    return most


def writes_per_job(servers):
    with Stack.open(servers) as stack:
        stack.start(operator=SHIPPED_POLL)
        before = api_writes(stack.api)
        for _ in range(20):
            *_, name = run_job(stack)
        until(lambda: stack.event_reasons(name), "the last Event")
        return (api_writes(stack.api) - before) / 20 - 1  # Creating the Job is the user's write.


def measure(servers):
    yield Result("API writes for a short Job, its Event included", "writes", writes_per_job(servers), at_most=4)
    for count in (100, 1000):
        with Stack.open(servers) as stack:
            (marks := stack.folder / "marks").mkdir()
            stack.start(2, operator=SHIPPED_POLL)
            most = apply_at_once(stack, count, marks / "ran")
            title = f"{count:,} Jobs at once, each run once"
            yield Result(
                f"{title}: the operator's peak memory", "MiB", peak(stack.operator.pid), at_most=limit("operator")
            )
            yield Result(f"{title}: a replica's peak memory", "MiB", most, at_most=limit("runnerDefaults"))
