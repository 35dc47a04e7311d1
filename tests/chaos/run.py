"""Drives a chaos test: starts the programs, creates Jobs while injecting faults, and collects the evidence.

There are two operators, and RTEs (the programs that run Ansible) in all three modes: connected to the database,
dialling the operator (outbound), and dialled by it (inbound).
"""

import contextlib
import http.client
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime

import psutil

from hack.kubernetes import RefusedError
from hack.processes import until
from tests.chaos import workload
from tests.chaos.checker import Evidence
from tests.chaos.collector import JobCollector, read
from tests.chaos.faults import Part, generate_faults
from tests.chaos.launches import JOBS_PER_LAUNCH, Approver
from tests.chaos.timing import DatabaseProxy, FaultTimer
from tests.chaos.windows import Window
from tests.support.inboxes import LOOPBACK, Inbox
from tests.support.plays import processes_naming

LEASE = 8
RTE = {
    "RTE_MAX_JOBS": 3,
    "RTE_HEARTBEAT_SECONDS": 1,
    "RTE_LEASE_SECONDS": LEASE,
    "RTE_DRAIN_SECONDS": 2,
    "RTE_REGISTER": 0,
}
# Most faults are brief. One in six outlasts the lease, after which a replica's runs count as lost.
FAULT_SECONDS = (0.2, 0.5, 1, 2, 3, LEASE + 3)
# No more Jobs are created while this many are unfinished and not held by the window.
IN_FLIGHT = 40


@dataclass
class Progress:
    """The counts by which the thread that creates Jobs and the one that injects faults keep pace with each other."""

    jobs_created: int = 0
    faults_begun: int = 0
    injected: list = field(default_factory=list)
    """Each fault that has started, and whether it landed: hit a program that had work."""


def set_up(servers, stack):
    """Start the operators and RTEs, each behind proxies that can be cut. Return them and the API server's proxy."""
    api_proxy = stack.balancer(int(stack.api.address.rpartition(":")[2]))
    kubeconfig = stack.api.write_kubeconfig(
        stack.folder / "proxied", stack.namespace, server=f"https://127.0.0.1:{api_proxy.port}"
    )
    programs = []
    for name, add, settings in (
        ("operator", stack.add_operator, LOOPBACK | {"KUBECONFIG": kubeconfig, "OFFER_SECONDS": 1, "POLL_SECONDS": 1}),
        ("database RTE", stack.add_rte, RTE),
    ):
        for number in (1, 2):
            proxy = stack.balancer(servers.postgres.port, kind=DatabaseProxy)
            url = stack.database_url.replace(f":{servers.postgres.port}/", f":{proxy.port}/")
            programs.append(
                Part(f"{name} {number}", name.split()[-1], add(DATABASE_URL=url, **settings), (proxy,), proxy)
            )
    for number in (1, 2):
        proxy = stack.balancer(stack.socket_service.port)
        rte = stack.add_outbound(APP_URL=f"https://127.0.0.1:{proxy.port}", **RTE)
        programs.append(Part(f"outbound RTE {number}", "RTE", rte, (proxy,)))
    programs.append(Part("inbound RTE", "RTE", stack.add_inbound(**RTE), (stack.inbound_service,)))
    stack.secret("chaos", {"word": workload.SECRET})
    stack.declare_runner(unavailablePolicy="Wait")
    stack.declare_socket_runner("outbound", default=False, pooled=True, sourcesFrom={"name": "declared"})
    stack.declare_socket_runner("inbound", default=False)
    for name, count in (("declared", 2), ("outbound", 2), ("inbound", 1)):
        stack.await_replicas(count, name)
    return programs, api_proxy


def add_notifier(stack):
    """Add a Notifier whose webhook refuses one request in twenty, and return the webhook's inbox."""
    inbox, turns = Inbox(stack.cleanup), itertools.cycle([200] * 19 + [503])
    inbox.answers["/"] = lambda _: (next(turns), {})
    stack.notifier("endings", inbox.url, when=["Succeeded", "Failed", "Aborted"])
    return inbox


def retry(call):
    """Retry a call to the API server until it succeeds, as a user would while the server is down."""

    def attempt():
        try:
            call()
        except (OSError, http.client.HTTPException):
            return False
        except RefusedError as refusal:
            return refusal.status == 409  # A conflict means that an earlier try succeeded.
        return True

    until(attempt, "the API server", 400, pause=0.5)


def unfinished(stack):
    with contextlib.suppress(Exception):
        return stack.sql("SELECT count(*) FROM job WHERE finished_at IS NULL AND hold IS NULL")[0][0]
    return 0


def create_jobs(stack, orders, project, marks, approver, window, faults_per_job, progress):
    """Create the Jobs and Launches, keeping pace with the faults so that those are spread over all Jobs."""
    with ThreadPoolExecutor(4) as aborts:
        for number, order in enumerate(orders):
            until(lambda number=number: progress.faults_begun + 1 > number * faults_per_job, "the next fault", 600)
            if number % 5 == 0:
                until(lambda: unfinished(stack) < IN_FLIGHT, "room for more Jobs", 600, pause=0.3)
            spec = workload.spec(order, marks) | (project.next_source() if order.runner == "outbound" else {})
            spec["metadata"] = window.metadata_for(number, order.name)
            retry(lambda order=order, spec=spec: stack.job(name=order.name, **spec))
            if number % JOBS_PER_LAUNCH == 0:
                retry(lambda number=number: approver.launch(f"release-{number}"))
            progress.jobs_created = number + 1
            if order.kind == "aborted":
                aborts.submit(
                    lambda name=order.name, delay=number % 4: (
                        time.sleep(delay),
                        retry(lambda: stack.patch(name, abort=True)),
                    )
                )


def inject(faults, timer, rng, count, jobs_per_fault, progress, say):
    """Inject `count` faults, up to two at a time on different parts.

    A restore is never combined with another fault, since Troupe's guarantee for a restore assumes that.
    """
    busy = {}

    def run_fault(number, fault, seconds):
        try:
            with contextlib.ExitStack() as active:

                def begin(part):
                    busy[number] = replace(fault, part=part)
                    active.enter_context(fault.context(part))

                taken = [other.part for other in list(busy.values())]
                parts = [fault.part, *(part for part in fault.alternatives if part not in taken)]
                landed = timer.start_fault(parts, fault.moment, begin)
                progress.injected.append((hit := busy[number], landed))
                when = hit.moment if landed else "while idle"
                say(
                    f"fault {number + 1}, after {progress.jobs_created} Jobs: {hit.verb} {hit.part.name} {when} for {seconds} s"
                )
                time.sleep(seconds)
        finally:
            del busy[number]

    def has_room(fault):
        others = list(busy.values())
        is_alone = any(one.verb == "restore" for one in (fault, *others))
        # Wait while another fault still waits for its moment: a fault on a server would stop the work that it needs.
        is_another_waiting = len(progress.injected) < progress.faults_begun
        return not others or (len(others) < 2 and not (is_alone or is_another_waiting) and others[0].part != fault.part)

    with ThreadPoolExecutor(2) as threads:
        underway = []
        for number, fault in zip(range(count), faults, strict=False):
            until(
                lambda n=number, f=fault: progress.jobs_created >= int(n * jobs_per_fault) and has_room(f),
                "its turn",
                600,
            )
            if fault.verb == "restore":
                timer.wait_for_programs()
            busy[number] = fault
            progress.faults_begun += 1
            underway.append(threads.submit(run_fault, number, fault, rng.choice(FAULT_SECONDS)))
        for one in underway:
            one.result()


def leftovers(stack, marks):
    """Return whatever should be gone once all Jobs have ended, by kind."""

    def extra_processes(rte):
        return psutil.Process(rte.pid).children(recursive=True)[1:]  # The first is the engine's own server.

    return {
        "processes": processes_naming(str(marks)) + [process for rte in stack.rtes for process in extra_processes(rte)],
        "workspaces": stack.workspaces(),
        "spooled output": list(stack.state.glob("*/spool-v1/*")),
        "bundles": stack.sql("SELECT DISTINCT bundle FROM bundle_part"),
        "sealed secrets": stack.sql("SELECT name FROM job WHERE sealed IS NOT NULL"),
        "uncounted Jobs": stack.sql("SELECT name, phase FROM job JOIN feed ON job_id = id WHERE NOT counted"),
        "programs that died": [process.log.name for process in stack.operators + stack.rtes if not process.alive],
    }


def collect_evidence(stack, collector, orders, marks, losses):
    """Wait for all Jobs to end, and return the evidence. `losses` are the periods that restores have erased."""
    jobs = {}

    def all_ended():
        retry(lambda: jobs.update((job["metadata"]["name"], job) for job in stack.list()))
        return all("completionTime" in job["status"] for job in jobs.values())

    with contextlib.suppress(TimeoutError):
        # Listing Jobs is slow, so first wait until the database says that all have ended.
        until(lambda: not stack.sql("SELECT 1 FROM feed WHERE NOT counted"), "the database", 180, pause=1)
    with contextlib.suppress(TimeoutError):
        until(all_ended, "every Job to end", 120, pause=3)
        until(lambda: not any(leftovers(stack, marks).values()), "the RTEs to tidy up", 30, pause=1)
    found = {name: read(stack, job) for name, job in jobs.items()} | collector.collected

    def overlaps_restore(job):
        first, last = job["metadata"]["creationTimestamp"], job["status"].get("completionTime", "9999-01-01T00:00Z")
        first, last = (datetime.fromisoformat(moment).timestamp() for moment in (first, last))
        return any(first <= restored and dumped <= last + 1 for dumped, restored in losses)

    everything = *(one.job for one in found.values()), *stack.list("launches")
    return Evidence(
        orders,
        marks.read_text(),
        statuses={name: one.job["status"] for name, one in found.items()},
        logs={name: one.log for name, one in found.items()},
        hosts={name: one.hosts for name, one in found.items()},
        leftovers=leftovers(stack, marks),
        restored={one["metadata"]["name"] for one in everything if overlaps_restore(one)},
    )


def run(servers, stack, seed, jobs, fault_count, say=print):
    """Run one chaos test. Return the evidence, and each fault with whether it landed."""
    (folder := stack.folder / "marks").mkdir()
    (marks := folder / "marks").touch()
    programs, api_proxy = set_up(servers, stack)
    inbox = add_notifier(stack)
    orders, progress, losses = list(workload.plan_jobs(random.Random(seed), jobs)), Progress(), []
    faults = generate_faults(random.Random(seed), servers, stack, programs, api_proxy, losses)
    timer = FaultTimer(stack, [part.wire for part in programs if part.wire], marks)
    approver = Approver(stack, folder / "steps")
    collector = JobCollector(stack)
    (window := Window()).apply(stack)
    with ThreadPoolExecutor(3) as feeder:
        feeding = feeder.submit(
            create_jobs, stack, orders, workload.Project(stack), marks, approver, window, fault_count / jobs, progress
        )
        approving = feeder.submit(approver.answer_approvals, feeding.done)
        collecting = feeder.submit(collector.collect_until, feeding)
        try:
            inject(faults, timer, random.Random(seed), fault_count, jobs / fault_count, progress, say)
        except BaseException:
            # Stop the thread that creates Jobs, or it would wait for a fault that never comes.
            orders.clear()
            progress.faults_begun = fault_count
            raise
        feeding.result()
        retry(lambda: window.remove(stack))
        approving.result()
        collecting.result()
    servers.postgres.await_ready()
    for program in stack.operators:
        program.ready()
    evidence = replace(collect_evidence(stack, collector, orders, marks, losses), workflows=approver.evidence())
    with contextlib.suppress(TimeoutError):
        until(lambda: not stack.sql("SELECT 1 FROM notice WHERE NOT settled"), "the outbox", pause=0.5)
    messages = [one.json["data"] | {"id": one.headers["webhook-id"]} for one in inbox.taken()]
    return replace(evidence, messages=messages, window=window), progress.injected
