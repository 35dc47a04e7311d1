"""Measures what a Job costs the API server and etcd: the number of writes, and the size of the stored object."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from hack.processes import until
from tests.bench.report import Result
from tests.bench.start import SHIPPED_POLL, run_job
from tests.support.remotes import GitServer
from tests.support.stack import Stack

WRITE = re.compile(r'^apiserver_request_total\{.*resource="(?:jobs|events)".*verb="(?:POST|PUT|PATCH)".* (\S+)$', re.M)


def writes_per_job(stack, count, at_once, **spec):
    def writes():
        return sum(map(float, WRITE.findall(stack.api.call("GET", "/metrics"))))

    before = writes()
    with ThreadPoolExecutor(at_once) as users:
        names = {name for *_, name in users.map(lambda _: run_job(stack, **spec), range(count))}
    until(lambda: names <= {event["involvedObject"]["name"] for event in stack.list("events")}, "the Events")
    # One write is subtracted, because creating the Job is the user's write and not the operator's.
    return (writes() - before) / count - 1


def from_git(stack):
    (git := GitServer(stack)).commit("project", {"README": ""})
    return {"git": {"url": f"{git.url}/project", "secretRef": stack.secret("git", git.login)}}


def measure(servers):
    with Stack.open(servers) as stack:
        stack.start(2, operator=SHIPPED_POLL)
        yield Result(
            "API writes for a short Job, its Event included", "writes", writes_per_job(stack, 20, 1), at_most=4
        )
        yield Result("The same, from git", "writes", writes_per_job(stack, 20, 1, source=from_git(stack)), at_most=4)
        yield Result("The same, 50 at a time on 20 slots", "writes", writes_per_job(stack, 100, 50), at_most=4)
        yield Result("A finished Job as stored", "bytes", len(json.dumps(stack.list()[0], separators=(",", ":"))))
