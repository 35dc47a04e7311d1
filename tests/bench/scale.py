"""Idle, and with 1,000 and 10,000 finished Jobs kept."""

import base64
import json
import subprocess
import time
from uuid import uuid4

from hack import tools
from hack.processes import fetch, until
from tests.bench.report import Result, in_turns
from tests.bench.start import SHIPPED_POLL, run_job, troupe_first_task
from tests.bench.usage import peak, percent_of_a_core, resident
from tests.support import browser
from tests.support.plays import printing
from tests.support.stack import Stack
from troupe_core import UID_ANNOTATION

ROWS = """
WITH copies AS (
    INSERT INTO job (uid, namespace, name, runner_id, ending, created_at, queued_at, started_at, finished_at)
    SELECT copy, namespace, 'kept-' || copy, runner_id, ending, created_at, queued_at, started_at, finished_at
    FROM job, unnest(%s::uuid[]) AS copy WHERE name = %s RETURNING id
) INSERT INTO feed (job_id, reported, counted) SELECT id, 1, true FROM copies
"""
FRAMES = """async () => {
    const log = document.querySelector(".log"), times = [];
    for (let step = 0; step < 120; step++) {
        log.scrollTop = log.scrollHeight * step / 120;
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, place) => time - times[place]).sort((a, b) => a - b)[113];
}"""


def keep_copies(servers, stack, model, count):
    """Straight into etcd and the ledger, since two API writes for each would take a quarter of an hour under qemu."""
    job, uids = stack.get(model), [str(uuid4()) for _ in range(count)]
    del job["metadata"]["resourceVersion"]
    stack.sql(ROWS, uids, model)

    def put(uid):
        copy = job | {
            "metadata": job["metadata"] | {"name": f"kept-{uid}", "uid": uid, "annotations": {UID_ANNOTATION: uid}}
        }
        pair = {"key": f"/registry/troupe.run/jobs/{stack.namespace}/kept-{uid}", "value": json.dumps(copy)}
        return {"requestPut": {name: base64.b64encode(text.encode()).decode() for name, text in pair.items()}}

    for start in range(0, count, 100):
        body = json.dumps({"success": list(map(put, uids[start : start + 100]))}).encode()
        assert fetch(f"{servers.plane.etcd_url}/v3/kv/txn", "POST", body=body)[0] == 200


def versions(stack):
    return {job["metadata"]["uid"]: job["metadata"]["resourceVersion"] for job in stack.list()}


def settle(stack):
    until(lambda: percent_of_a_core([stack.operator.pid], 4)[0] < 3, "the operator to settle", 600)


def seconds_of(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def page_figures(stack):
    *_, name = run_job(stack, **printing(stack, 100_000))
    with browser.opened(stack) as page:
        page.get_by_text("of 10,0").wait_for()
        search = seconds_of(
            lambda: (
                page.get_by_label("Filter Jobs").fill(name),
                page.get_by_text("Succeeded 1", exact=True).wait_for(),
            )
        )
        yield Result("Page with 10,000 Jobs: a search", "s", search)
        load = seconds_of(
            lambda: (page.get_by_role("link", name=name).click(), page.get_by_text("PLAY RECAP").wait_for())
        )
        yield Result("Page with 100,000 lines: loading", "s", load)
        yield Result("Page with 100,000 lines: 95th percentile frame while scrolling", "ms", page.evaluate(FRAMES))


def measure(servers):
    help_command = [tools.program("troupe"), "--help"]
    (took,) = in_turns(
        9, lambda: seconds_of(lambda: subprocess.run(help_command, stdout=subprocess.DEVNULL, check=True))
    )
    yield Result("troupe --help", "s", took, at_most=0.3)
    with Stack.open(servers) as empty, Stack.open(servers) as stack:
        for side in (empty, stack):
            side.start(operator=SHIPPED_POLL)
        *_, model = run_job(stack)
        settle(stack)
        programs = {"operator": (stack.operator.pid, 150), "RTE with its warm server": (stack.rte.pid, 200)}
        for (name, (pid, limit)), busy in zip(
            programs.items(), percent_of_a_core([pid for pid, _ in programs.values()], 30), strict=True
        ):
            yield Result(f"Idle {name}: memory", "MiB", resident(pid), at_most=limit)
            yield Result(f"Idle {name}: CPU", "% of a core", busy, at_most=1)

        for kept, more in ((1000, 1000), (10_000, 9000)):
            stack.operator.stop()
            keep_copies(servers, stack, model, more)
            before = until(
                lambda kept=kept: len(found := versions(stack)) > kept and found, "the API server to see them", 300, 2
            )
            stack.operator.restart()
            run_job(stack)
            settle(stack)
            yield Result(
                f"{kept:,} kept Jobs: the operator's peak memory", "MiB", peak(stack.operator.pid), at_most=400
            )
            yield Result(
                f"{kept:,} kept Jobs: rewritten after a restart",
                "Jobs",
                len(before.items() - versions(stack).items()),
                at_most=0,
            )
            ours, none = in_turns(15, lambda: troupe_first_task(stack), lambda: troupe_first_task(empty))
            yield Result(f"{kept:,} kept Jobs: create to first task", "s", ours, none, "with none", at_most=1.5)
        yield from page_figures(stack)
