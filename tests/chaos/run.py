"""Sets up two operators and RTEs with all three links, feeds them Jobs under faults, and gathers the evidence."""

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
from tests.chaos.aim import Aim, Wire
from tests.chaos.checker import Evidence
from tests.chaos.faults import Part, deck
from tests.chaos.harvest import Harvest, read
from tests.chaos.launches import JOBS_FOR_EACH, Attendant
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
# Most are brief; one in six outlasts a lease.
FAULT_SECONDS = (0.2, 0.5, 1, 2, 3, LEASE + 3)
IN_FLIGHT = 40


@dataclass
class Tally:
    fed: int = 0
    begun: int = 0
    struck: list = field(default_factory=list)


def set_up(servers, stack):
    """Every connection passes through a proxy that can be cut."""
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
            proxy = stack.balancer(servers.postgres.port, kind=Wire)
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


def listen(stack):
    """A plain webhook that turns away one request in twenty."""
    inbox, turns = Inbox(stack.cleanup), itertools.cycle([200] * 19 + [503])
    inbox.answers["/"] = lambda _: (next(turns), {})
    stack.notifier("endings", inbox.url, when=["Succeeded", "Failed", "Aborted"])
    return inbox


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


def feed(stack, orders, project, marks, attendant, faults_per_job, tally):
    """Keeps pace with the faults, so that they are spread over all Jobs. The ledger is asked only for that pacing."""
    with ThreadPoolExecutor(4) as aborts:
        for number, order in enumerate(orders):
            until(lambda number=number: tally.begun + 1 > number * faults_per_job, "the next fault", 600)
            if number % 5 == 0:
                until(lambda: unfinished(stack) < IN_FLIGHT, "room for more Jobs", 600, pause=0.3)
            spec = workload.spec(order, marks) | (project.next_source() if order.runner == "outbound" else {})
            insist(lambda order=order, spec=spec: stack.job(name=order.name, **spec))
            if number % JOBS_FOR_EACH == 0:
                insist(lambda number=number: attendant.launch(f"release-{number}"))
            tally.fed = number + 1
            if order.kind == "aborted":
                aborts.submit(
                    lambda name=order.name, delay=number % 4: (
                        time.sleep(delay),
                        insist(lambda: stack.patch(name, abort=True)),
                    )
                )


def inject(faults, aim, chance, count, jobs_per_fault, tally, say):
    """Up to two faults at a time, on different parts. A restore comes alone, as the promise for one demands."""
    busy = {}

    def suffer(number, fault, seconds):
        try:
            with contextlib.ExitStack() as harm:

                def begin(part):
                    busy[number] = replace(fault, part=part)
                    harm.enter_context(fault.context(part))

                taken = [other.part for other in list(busy.values())]
                parts = [fault.part, *(part for part in fault.stand_ins if part not in taken)]
                landed = aim.strike(parts, fault.moment, begin)
                tally.struck.append((hit := busy[number], landed))
                when = hit.moment if landed else "while idle"
                say(f"fault {number + 1}, after {tally.fed} Jobs: {hit.verb} {hit.part.name} {when} for {seconds} s")
                time.sleep(seconds)
        finally:
            del busy[number]

    def has_room(fault):
        others = list(busy.values())
        is_alone = any(one.verb == "restore" for one in (fault, *others))
        # A fault on a server stops the work that another is waiting to meet.
        is_aiming = len(tally.struck) < tally.begun
        return not others or (len(others) < 2 and not (is_alone or is_aiming) and others[0].part != fault.part)

    with ThreadPoolExecutor(2) as sufferers:
        underway = []
        for number, fault in zip(range(count), faults, strict=False):
            until(lambda n=number, f=fault: tally.fed >= int(n * jobs_per_fault) and has_room(f), "its turn", 600)
            if fault.verb == "restore":
                aim.await_witnesses()
            busy[number] = fault
            tally.begun += 1
            underway.append(sufferers.submit(suffer, number, fault, chance.choice(FAULT_SECONDS)))
        for one in underway:
            one.result()


def leftovers(stack, marks):
    def extra_processes(rte):
        return psutil.Process(rte.pid).children(recursive=True)[1:]  # The first is the warm server.

    return {
        "processes": processes_naming(str(marks)) + [process for rte in stack.rtes for process in extra_processes(rte)],
        "workspaces": stack.workspaces(),
        "spooled output": list(stack.state.glob("*/spool-v1/*")),
        "bundles": stack.sql("SELECT DISTINCT bundle FROM bundle_part"),
        "sealed secrets": stack.sql("SELECT name FROM job WHERE sealed IS NOT NULL"),
        "uncounted Jobs": stack.sql("SELECT name, phase FROM job JOIN feed ON job_id = id WHERE NOT counted"),
        "programs that died": [process.log.name for process in stack.operators + stack.rtes if not process.alive],
    }


def gather(stack, harvest, orders, marks, losses):
    jobs = {}

    def all_ended():
        insist(lambda: jobs.update((job["metadata"]["name"], job) for job in stack.list()))
        return all("completionTime" in job["status"] for job in jobs.values())

    with contextlib.suppress(TimeoutError):
        # Listing is dear, so the ledger says when it is worth a try.
        until(lambda: not stack.sql("SELECT 1 FROM feed WHERE NOT counted"), "the ledger", 180, pause=1)
    with contextlib.suppress(TimeoutError):
        until(all_ended, "every Job to end", 120, pause=3)
        until(lambda: not any(leftovers(stack, marks).values()), "the RTEs to tidy up", 30, pause=1)
    found = {name: read(stack, job) for name, job in jobs.items()} | harvest.taken

    def was_set_back(job):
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
        set_back={one["metadata"]["name"] for one in everything if was_set_back(one)},
    )


def run(servers, stack, seed, jobs, fault_count, say=print):
    """The evidence, and each fault with whether it landed."""
    (folder := stack.folder / "marks").mkdir()
    (marks := folder / "marks").touch()
    programs, api_proxy = set_up(servers, stack)
    inbox = listen(stack)
    orders, tally, losses = list(workload.orders(random.Random(seed), jobs)), Tally(), []
    faults = deck(random.Random(seed), servers, stack, programs, api_proxy, losses)
    aim = Aim(stack, [part.wire for part in programs if part.wire], marks)
    attendant = Attendant(stack, folder / "steps")
    harvest = Harvest(stack)
    with ThreadPoolExecutor(3) as feeder:
        feeding = feeder.submit(
            feed, stack, orders, workload.Project(stack), marks, attendant, fault_count / jobs, tally
        )
        attending = feeder.submit(attendant.attend, feeding.done)
        harvesting = feeder.submit(harvest.keep_up, feeding)
        try:
            inject(faults, aim, random.Random(seed), fault_count, jobs / fault_count, tally, say)
        except BaseException:
            orders.clear()  # Or the feeder would wait for a fault that never comes.
            tally.begun = fault_count
            raise
        feeding.result()
        attending.result()
        harvesting.result()
    servers.postgres.await_ready()
    for program in stack.operators:
        program.ready()
    evidence = replace(gather(stack, harvest, orders, marks, losses), workflows=attendant.evidence())
    with contextlib.suppress(TimeoutError):
        until(lambda: not stack.sql("SELECT 1 FROM notice WHERE NOT settled"), "the outbox", pause=0.5)
    messages = [one.json["data"] | {"id": one.headers["webhook-id"]} for one in inbox.taken()]
    return replace(evidence, messages=messages), tally.struck
