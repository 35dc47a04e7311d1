"""Measures `sourcesFrom`, by which an RTE in a closed network gets git sources through its socket to the operator.

It compares the start of a Job with a cached source with that on a pool that reaches git itself. It also measures how
much a large source bundle delays the heartbeats and output that share the socket.
"""

import os
import threading
import time
from datetime import datetime

from hack.processes import until
from tests.bench.report import Result, in_turns, seconds_of
from tests.bench.start import PLAYBOOK, ROUNDS, SHIPPED_POLL, run_job, troupe_first_task
from tests.bench.usage import MEBI, peak_memory, resident
from tests.support.plays import playbook, say
from tests.support.remotes import GitServer
from tests.support.stack import Stack
from tests.support.zone import add_zone

# A bundle has each file twice, checked out and in git's pack, so this makes a bundle of 200 MB.
FILLER_BYTES = 100 * 10**6
HEARTBEAT_SECONDS = 1
AGE = "SELECT max(extract(epoch FROM now() - heartbeat_at))::float FROM replica"
NEWEST = "SELECT max(at) FROM event JOIN job ON job.id = job_id WHERE name = %s"


def worst_delays(stack, chatty, work):
    """Return the longest delays during `work`: of any heartbeat, and of the output of the busy Job `chatty`."""
    stop, beats, lines = threading.Event(), [], []

    def watch():
        while not stop.wait(0.1):
            beats.append(stack.sql(AGE)[0][0] - HEARTBEAT_SECONDS)
            lines.append(time.time() - datetime.timestamp(stack.sql(NEWEST, chatty)[0][0]))

    (watcher := threading.Thread(target=watch)).start()
    try:
        work()
    finally:
        stop.set()
        watcher.join()
    return max(0, *beats), max(lines)


def measure(servers):
    with Stack.open(servers) as stack:
        git = GitServer(stack)
        git.commit("small", {"site.yml": PLAYBOOK["inline"]})
        git.commit("large", {"site.yml": PLAYBOOK["inline"], "filler": os.urandom(FILLER_BYTES)})
        login = stack.secret("git", git.login)
        stack.start(operator=SHIPPED_POLL, RTE_HEARTBEAT_SECONDS=HEARTBEAT_SECONDS)
        gateway = add_zone(stack, default=False, RTE_HEARTBEAT_SECONDS=HEARTBEAT_SECONDS)
        stack.await_replicas(1, "zone")

        def spec(repository, runner):
            source = {"git": {"url": f"{git.url}/{repository}", "secretRef": login}}
            return {"source": source, "playbook": {"path": "site.yml"}, "runnerRef": {"name": runner}}

        ours, direct = in_turns(
            ROUNDS,
            *(lambda name=name: troupe_first_task(stack, **spec("small", name)) for name in ("zone", "localhost")),
            warm_up=3,
        )
        title = "Create to first task, a cached branch through sourcesFrom"
        yield Result(title, "s", ours, direct, "a database pool", at_most=1.5)

        ticks = playbook(say("tick", loop=[*range(3000)], loop_control={"pause": 0.1}))
        chatty = stack.job(playbook=ticks, runnerRef={"name": "zone"})
        stack.wait(chatty, phase="Running")
        until(lambda: "tick" in stack.log(chatty), "its first line")
        quiet = worst_delays(stack, chatty, lambda: time.sleep(10))
        before, seconds = resident(stack.operator.pid), []
        busy = worst_delays(
            stack, chatty, lambda: seconds.append(seconds_of(lambda: run_job(stack, **spec("large", "zone"))))
        )
        yield Result("A Job with a 200 MB bundle, from nothing cached", "s", *seconds)
        yield Result("Meanwhile, the operator's growth", "MiB", peak_memory(stack.operator.pid) - before, at_most=50)
        for what, during, without in zip(("a heartbeat", "a line of output"), busy, quiet, strict=True):
            yield Result(f"Meanwhile, the longest delay of {what}", "s", during, without, "without a bundle")

        git.commit("large", {"moved": "on"})
        carried = gateway.carried
        name = stack.job(**spec("large", "zone"))
        until(lambda: gateway.carried > carried + FILLER_BYTES, "half of the bundle", 120)
        gateway.cut()
        stack.succeeded(name)
        yield Result(
            "Sent into the zone for it when the socket is cut halfway", "MiB", (gateway.carried - carried) / MEBI
        )
