"""Measures memory and CPU when idle, with a full replica, and with 1,000 and 10,000 finished Jobs in the cluster."""

import sys
import time
from uuid import uuid4

from hack.processes import until
from tests.bench.etcd_copies import store_copies
from tests.bench.report import Result, in_turns
from tests.bench.start import SHIPPED_POLL, first_task_time, run_job, troupe_first_task
from tests.bench.usage import peak_memory, percent_of_a_core, proportional, resident
from tests.support.plays import BlockingTask, local_hosts
from tests.support.release import memory_limit
from tests.support.stack import Stack
from troupe_operator.settings import OperatorSettings

SWEEP_SECONDS = OperatorSettings.model_fields["sweep_seconds"].default
ROWS = """
WITH copies AS (
    INSERT INTO job (uid, namespace, name, runner_id, ending, created_at, queued_at, started_at, finished_at)
    SELECT copy, namespace, 'archived-' || copy, runner_id, ending, created_at, queued_at, started_at, finished_at
    FROM job, unnest(%s::uuid[]) AS copy WHERE name = %s RETURNING id
) INSERT INTO feed (job_id, reported, counted) SELECT id, 1, true FROM copies
"""


def keep_copies(servers, stack, model, count):
    """Add `count` copies of the finished Job `model`.

    They go straight into etcd and the database. Through the API server it would take a quarter of an hour under qemu.
    """
    job, uids = stack.get(model), [str(uuid4()) for _ in range(count)]
    stack.sql(ROWS, uids, model)
    store_copies(servers.plane.etcd_url, job, {f"archived-{uid}": uid for uid in uids})


def resource_versions(stack):
    return {job["metadata"]["uid"]: job["metadata"]["resourceVersion"] for job in stack.list()}


def wait_until_idle(*programs):
    pids = [program.pid for program in programs]
    until(lambda: max(percent_of_a_core(pids, 12)) < 2, "the programs to settle", 600)


def measure_idle(stacks):
    """Measure idle programs for one period of the operator's sweep, so that all periodic work is included."""
    programs = {
        f"Idle {name} with {size}": (program, limit)
        for size, stack in stacks.items()
        for name, program, limit in (("operator", stack.operator, 150), ("RTE", stack.rte, 200))
    }
    wait_until_idle(*(program for program, _ in programs.values()))
    busy = percent_of_a_core([program.pid for program, _ in programs.values()], SWEEP_SECONDS)
    for (title, (program, limit)), percent in zip(programs.items(), busy, strict=True):
        yield Result(f"{title}: memory", "MiB", resident(program.pid), at_most=limit)
        yield Result(f"{title}: CPU", "% of a core", percent, at_most=1)


def time_restart(stack):
    """Return the seconds from starting the operator until a new Job's first task.

    This is the worst case: the Job is created before the operator is ready, and its name puts it last in the list.
    """
    stack.operator.stop()
    began = time.time()
    stack.operator.start()
    *_, name = run_job(stack)
    seconds = first_task_time(stack.events(name)) - began
    wait_until_idle(stack.operator)
    return seconds


def measure_kept_jobs(stack, empty, kept):
    """Compare a stack that has `kept` finished Jobs with an empty one."""
    before = until(
        lambda: len(found := resource_versions(stack)) > kept and found, "the API server to see them", 300, 2
    )
    title = f"{kept:,} kept Jobs"
    ours, none = in_turns(1, lambda: time_restart(stack), lambda: time_restart(empty), warm_up=0)
    yield Result(f"{title}: from a restart to a new Job's first task", "s", ours, none, "with none", at_most=2)
    yield Result(f"{title}: the operator's peak memory", "MiB", peak_memory(stack.operator.pid), at_most=400)
    rewritten = len(before.items() - resource_versions(stack).items())
    yield Result(f"{title}: rewritten after a restart", "Jobs", rewritten, at_most=0)
    ours, none = in_turns(15, lambda: troupe_first_task(stack), lambda: troupe_first_task(empty))
    yield Result(f"{title}: create to first task", "s", ours, none, "with none", at_most=1.5)


def measure_full_replica(stack):
    """Measure a replica's memory while ten Jobs each run a module on five hosts, Ansible's default number of forks."""
    # The sandbox does not let a run create files beside the RTE's own folder, so this folder is made for it.
    (marks := stack.folder / "marks").mkdir()
    gate = BlockingTask(marks, pause=2)
    task = {"shell": gate.task["raw"], "vars": {"ansible_python_interpreter": sys.executable}}
    names = [stack.job(task, inventory=local_hosts(*"abcde")) for _ in range(10)]
    gate.reached(50)
    memory = proportional(stack.rte.pid)
    gate.open()
    for name in names:
        stack.succeeded(name)
    limit = memory_limit("runnerDefaults")
    return Result("A replica with ten Jobs of five local hosts: memory", "MiB", memory, at_most=limit)


def measure(servers):
    with Stack.open(servers) as stack:
        yield measure_full_replica(stack.start())
    with Stack.open(servers) as empty, Stack.open(servers) as stack:
        for side in (empty, stack):
            side.start(2, operator=SHIPPED_POLL)
        *_, model = run_job(stack)
        for kept, more in ((1000, 1000), (10_000, 9000)):
            stack.operator.stop()
            keep_copies(servers, stack, model, more)
            yield from measure_kept_jobs(stack, empty, kept)
        for _ in range(18):
            stack.add_rte().ready()
        stack.await_replicas(20)
        yield from measure_idle({"2 replicas": empty, "20 replicas and 10,000 Jobs": stack})
