"""Sets up two operators and RTEs with all three links, feeds them Jobs under faults, and gathers the evidence."""

import contextlib
import http.client
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from hack.kubernetes import RefusedError
from hack.processes import until
from tests.chaos import workload
from tests.chaos.checker import Evidence
from tests.chaos.faults import catalogue
from tests.support.plays import processes_naming

LEASE = 8
RTE = {
    "RTE_MAX_JOBS": 3,
    "RTE_HEARTBEAT_SECONDS": 1,
    "RTE_LEASE_SECONDS": LEASE,
    "RTE_DRAIN_SECONDS": 2,
    "RTE_REGISTER": 0,
}
# Most are brief; one in six outlasts a lease.
FAULT_SECONDS = (0.2, 0.5, 1, 2, 3, LEASE + 3)
IN_FLIGHT = 40


def set_up(servers, stack):
    """Every connection passes through a proxy that can be cut."""
    api_proxy = stack.balancer(int(stack.api.address.rpartition(":")[2]))
    kubeconfig = stack.api.write_kubeconfig(
        stack.folder / "proxied", stack.namespace, server=f"https://127.0.0.1:{api_proxy.port}"
    )
    programs = {}
    for name, add, settings in (
        ("operator", stack.add_operator, {"KUBECONFIG": kubeconfig, "OFFER_SECONDS": 1, "POLL_SECONDS": 1}),
        ("database RTE", stack.add_rte, RTE),
    ):
        for number in (1, 2):
            proxy = stack.balancer(servers.postgres.port)
            url = stack.database_url.replace(f":{servers.postgres.port}/", f":{proxy.port}/")
            programs[f"{name} {number}"] = add(DATABASE_URL=url, **settings), [proxy]
    programs["outbound RTE"] = stack.add_outbound(**RTE), [stack.socket_service]
    programs["inbound RTE"] = stack.add_inbound(**RTE), [stack.inbound_service]
    stack.secret("chaos", {"word": workload.SECRET})
    stack.declare_runner(unavailablePolicy="Wait")
    for mode in ("outbound", "inbound"):
        stack.declare_socket_runner(mode, default=False)
    for name, count in (("declared", 2), ("outbound", 1), ("inbound", 1)):
        stack.await_replicas(count, name)
    return catalogue(servers, programs, api_proxy)


def insist(call):
    """As a user would, through an API server that comes and goes."""

    def attempt():
        try:
            call()
        except (OSError, http.client.HTTPException):
            return False
        except RefusedError as refusal:
            return refusal.status == 409  # An earlier try had got through.
        return True

    until(attempt, "the API server", 400, pause=0.5)


def unfinished(stack):
    with contextlib.suppress(Exception):
        return stack.sql("SELECT count(*) FROM job WHERE finished_at IS NULL")[0][0]
    return 0


def feed(stack, orders, marks, faults_per_job, injected):
    """Keeps pace with the faults, so that they are spread over all Jobs. The ledger is asked only for that pacing."""
    with ThreadPoolExecutor(4) as aborts:
        for number, order in enumerate(orders):
            until(lambda number=number: injected.total() + 2 > number * faults_per_job, "the next fault", 600)
            if number % 5 == 0:
                until(lambda: unfinished(stack) < IN_FLIGHT, "room for more Jobs", 600, pause=0.3)
            insist(lambda order=order: stack.job(name=order.name, **workload.spec(order, marks)))
            injected.fed = number + 1
            if order.kind == "aborted":
                aborts.submit(
                    lambda name=order.name, delay=number % 4: (
                        time.sleep(delay),
                        insist(lambda: stack.patch(name, abort=True)),
                    )
                )


def inject(faults, chance, count, jobs_per_fault, injected, say):
    """Up to two faults at a time, on different parts."""
    room, busy = threading.Semaphore(2), set()

    def suffer(part, context, seconds):
        try:
            with context():
                time.sleep(seconds)
        finally:
            busy.discard(part)
            room.release()

    with ThreadPoolExecutor(2) as sufferers:
        underway = []
        for number in range(count):
            ((name, _, context),) = chance.choices(faults, [weight for _, weight, _ in faults])
            seconds, part = (
                chance.choice(FAULT_SECONDS),
                name.removeprefix("cut off ") if name.startswith("cut") else name.partition(" ")[2],
            )
            until(
                lambda number=number, part=part: injected.fed >= int(number * jobs_per_fault) and part not in busy,
                "its turn",
                600,
            )
            room.acquire()
            busy.add(part)
            say(f"fault {number + 1}, after {injected.fed} Jobs: {name} for {seconds} s")
            underway.append(sufferers.submit(suffer, part, context, seconds))
            injected[name.rstrip(" 12")] += 1
        for fault in underway:
            fault.result()


def leftovers(stack, marks):
    def extra_processes(rte):
        return psutil.Process(rte.pid).children(recursive=True)[1:]  # The first is the warm server.

    return {
        "processes": processes_naming(str(marks)) + [process for rte in stack.rtes for process in extra_processes(rte)],
        "workspaces": stack.workspaces(),
        "spooled output": list(stack.state.glob("*/spool-v1/*")),
        "sealed secrets": stack.sql("SELECT name FROM job WHERE sealed IS NOT NULL"),
        "programs that died": [process.log.name for process in stack.operators + stack.rtes if not process.alive],
    }


def gather(stack, orders, marks):
    jobs = {}

    def all_ended():
        insist(lambda: jobs.update((job["metadata"]["name"], job) for job in stack.list()))
        return all("completionTime" in job["status"] for job in jobs.values())

    with contextlib.suppress(TimeoutError):
        # Listing is dear, so the ledger says when it is worth a try.
        until(
            lambda: stack.sql("SELECT count(*) FROM feed WHERE counted") == [(len(orders),)], "the ledger", 120, pause=1
        )
    with contextlib.suppress(TimeoutError):
        until(all_ended, "every Job to end", 120, pause=3)
        until(lambda: not any(leftovers(stack, marks).values()), "the RTEs to tidy up", 30, pause=1)
    statuses = {name: job["status"] for name, job in jobs.items()}
    logs = {name: stack.log(job) if "log" in job["status"] else "" for name, job in jobs.items()}
    return Evidence(orders, marks.read_text(), statuses, logs, leftovers(stack, marks))


def run(servers, stack, seed, jobs, fault_count, say=print):
    """The evidence, and how often each fault was injected."""
    (folder := stack.folder / "marks").mkdir()
    (marks := folder / "marks").touch()
    faults = set_up(servers, stack)
    orders, injected = list(workload.orders(random.Random(seed), jobs)), Counter()
    injected.fed = 0
    with ThreadPoolExecutor(1) as feeder:
        feeding = feeder.submit(feed, stack, orders, marks, fault_count / jobs, injected)
        inject(faults, random.Random(seed), fault_count, jobs / fault_count, injected, say)
        feeding.result()
    servers.postgres.await_ready()
    for program in stack.operators:
        program.ready()
    return gather(stack, orders, marks), injected
