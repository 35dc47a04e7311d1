"""Measures AWX's launch API: the delay that it adds to a Launch, and status requests with 10,000 Launches kept."""

import asyncio
import random
import statistics
import time
from uuid import uuid4

import aiohttp

from hack.processes import fetch
from tests.bench.etcd_copies import store_copies
from tests.bench.launches import launch
from tests.bench.report import Result, in_turns
from tests.bench.start import PLAYBOOK, SHIPPED_POLL, first_task_time, watch_until
from tests.bench.usage import cpu_seconds, peak_memory
from tests.support.awx_server import ApiClient, AwxServer
from tests.support.console import grant
from tests.support.launching import Team
from tests.support.stack import Stack
from troupe_core.api.states import FINAL_PHASES
from troupe_core.kube.client import path
from troupe_web.console.awx_api import job_ids

ROUNDS, KEPT, CLIENTS = 11, 10_000, 100
# The clients poll for longer than tokens and rights are cached, so the checks that renew those are included.
POLLING_SECONDS, POLL_INTERVAL = 35, 0.4


def measure_first_task(stack, team, client, template, rounds):
    url = client.ask(f"job_templates/?name={template}")["results"][0]["related"]["launch"]

    def through_api():
        sent, name = time.time(), job_ids.launch_name(client.ask(url, {})["id"])
        ended = watch_until(
            team.api,
            path("launches", team.namespace),
            {"metadata": {"name": name, "resourceVersion": ""}},
            lambda seen: seen["status"].get("phase") in FINAL_PHASES,
        )
        return first_task_time(stack.events(ended["status"]["steps"][0]["job"])) - sent

    def directly():
        """This makes kubectl's one request without starting kubectl, which would make the peer much slower."""
        sent, status = launch(team, template)
        return first_task_time(stack.events(status["steps"][0]["job"])) - sent

    ours, peer = in_turns(rounds, through_api, directly, warm_up=2)
    return Result("Launch call to first task, AWX's API", "s", ours, peer, "a Launch as kubectl makes it", at_most=1.5)


async def poll(url, tokens, ids):
    """Lets a client for each token ask for the status of random jobs. Returns the seconds that each request took."""
    chance, times, deadline = random.Random(0), [], time.monotonic() + POLLING_SECONDS

    async def keep_polling(token):
        await asyncio.sleep(chance.random() * POLL_INTERVAL)
        async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"}) as session:
            while (began := time.monotonic()) < deadline:
                async with session.get(f"/api/v2/jobs/{chance.choice(ids)}/") as response:
                    assert (await response.json())["status"] == "successful"
                times.append(time.monotonic() - began)
                await asyncio.sleep(POLL_INTERVAL - times[-1])

    await asyncio.gather(*map(keep_polling, tokens))
    return times


def measure_polling(stack, replica, ids, clients):
    grant(stack.api, stack.namespace, f"system:serviceaccounts:{stack.namespace}", "troupe-launcher", "Group")
    tokens = [stack.api.account(stack.namespace, f"client-{number}") for number in range(clients)]
    for token in tokens:  # Each client has launched its job before it polls, so it has already signed in.
        ApiClient(replica.url, token).ask(f"jobs/{ids[0]}/")
    before = cpu_seconds(replica.pid)
    times = asyncio.run(poll(replica.url, tokens, ids))
    title = f"AWX's API with {len(ids):,} Launches and {clients} tokens"
    yield Result(f"{title}: status requests", "per s", len(times) / POLLING_SECONDS, at_least=200)
    yield Result(f"{title}: median status request", "ms", 1000 * statistics.median(times), at_most=50)
    yield Result(f"{title}: CPU for a status request", "ms", 1000 * (cpu_seconds(replica.pid) - before) / len(times))
    yield Result(f"{title}: peak memory", "MiB", peak_memory(replica.pid), at_most=300)


def measure(servers):
    with Stack.open(servers) as stack:
        stack.start(2, operator=SHIPPED_POLL)
        team, server = Team(stack, stack.user_env), AwxServer(stack)
        team.state(template := team.template(job={"playbook": PLAYBOOK}), "Ready")
        client = server.client("bench", "--template", template)
        yield measure_first_task(stack, team, client, template, ROUNDS)

        model = stack.get(job_ids.launch_name(client.ask("jobs/")["results"][0]["id"]), "launches")
        # The operator has no part in a status request, and under qemu it would take minutes to read the copies.
        for program in (*stack.operators, *stack.rtes):
            program.stop()
        (replica,) = server.replicas
        replica.stop()
        ids = [number for number in range(1, 2 * KEPT) if not job_ids.is_workflow_id(number)][:KEPT]
        store_copies(servers.plane.etcd_url, model, {job_ids.launch_name(number): str(uuid4()) for number in ids})
        replica.start()
        replica.await_that(lambda: fetch(f"{replica.url}/ready")[0] == 200, "the console to read the Launches", 600)
        assert client.ask("jobs/")["count"] > KEPT
        yield from measure_polling(stack, replica, ids, CLIENTS)
