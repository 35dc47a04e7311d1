"""Tells a runner's replicas that work is ready, so that a Job starts without waiting for their next heartbeat.

Such a message is an offer. It names no Job: the replica that receives it claims the best ready run from the database.
A runner in Database mode gets an HTTP POST through its Service, which picks a replica at random, so the offer is
repeated until one with a free slot has received it. A runner in a socket mode gets the offer over its WebSocket.
"""

import asyncio
from collections.abc import Callable

import aiohttp
from cryptography.exceptions import InvalidTag

from troupe_core.api.states import Reason
from troupe_core.database import jobs, runners
from troupe_core.database.rows import Pool
from troupe_core.runtime.tasks import in_background, report_failure, wait_for_event
from troupe_operator.control.context import Component, Context
from troupe_operator.runners import engine_errors

# The results of an offer, by HTTP status. They are also the values of a label in the metric `troupe_offers_total`.
RESULTS = {202: "claimed", 204: "empty", 503: "full", 401: "unauthorized"}
# These results show that a replica can be reached and accepts the token.
ANSWERS = {"claimed", "empty", "full"}
TIMEOUT = aiohttp.ClientTimeout(sock_connect=2, sock_read=2, total=5)
MAX_TIMEOUTS = 2
# Under random balancing, this many tries for each replica miss the only free one less than once in a hundred.
TRIES_PER_REPLICA = 5


def _connection_error(runner: Pool, results: list[str]) -> str | None:
    if "sealed" in results:
        return f"the RTE at {runner.url} has another ENCRYPTION_SECRET than the operator"
    if ANSWERS.intersection(results):
        return None
    problem = "refuses the Runner's token" if "unauthorized" in results else "is unreachable"
    return f"the RTE at {runner.url} {problem}"


class Offers(Component):
    """Runs one task for each runner that has ready runs. The task makes offers until the runner's queue is empty."""

    def __init__(self, context: Context, offer_over_socket: Callable[[int], None], offer_seconds: float) -> None:
        super().__init__(context)
        self._send_over_socket = offer_over_socket
        self._poll_seconds, self._offer_seconds = context.poll_seconds, offer_seconds
        # A Service balances connections, not requests, so each offer opens a new connection.
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True, limit=0), timeout=TIMEOUT)
        self._wakes: dict[int, asyncio.Event] = {}

    def keep_offering(self, runner: int) -> None:
        """Starts the runner's task if it has none."""
        if runner not in self._wakes:
            self._wakes[runner] = asyncio.Event()
            in_background(self._offer_until_empty(runner))

    def offer_now(self, runner: int) -> None:
        """Starts the runner's task, or cuts short its pause between two rounds of offers."""
        self.keep_offering(runner)
        self._wakes[runner].set()

    async def _offer_until_empty(self, runner_id: int) -> None:
        wake = self._wakes[runner_id]
        try:
            while True:
                wake.clear()
                runner = await runners.load_pool(self.db, runner_id)
                if runner and runner.queued:
                    offer = self._offer_over_http if runner.mode == "Database" else self._offer_over_socket
                    await wait_for_event(wake, await offer(runner))
                elif not wake.is_set():
                    return
        except Exception as error:  # The next poll of the database starts the task again.
            report_failure("offers", error)
        finally:
            del self._wakes[runner_id]

    async def _offer_over_socket(self, runner: Pool) -> float:
        """Makes one offer if the runner has a free slot, and returns the seconds to wait before the next."""
        if runner.has_room:
            self._send_over_socket(runner.id)
            return self._poll_seconds
        if runner.ready_replicas and not runner.connection_error:
            await runners.add_waiting_lines(self.db, runner.id, runner.now)
        return self._offer_seconds

    async def _offer_over_http(self, runner: Pool) -> float:
        """Makes a round of offers, acts on the results, and returns the seconds to wait before the next round."""
        if engine_errors.current_error(runner):
            # The pods are not ready, so an offer would find nobody and could fail the Jobs for the wrong reason.
            return self._poll_seconds
        results, latest = await self._post_until_claimed(runner)
        error = _connection_error(runner, results)
        if error != runner.connection_error:
            await runners.set_connection_error(self.db, runner.id, error)
        if results[-1] == "claimed" or not latest or not latest.queued:
            return 0
        # Queued Jobs fail only if no replica could be reached at all. A slow replica may be claiming one, and a
        # wrong token or key may be in the middle of a rotation.
        if error and not runner.waits and set(results) <= {"unreachable", "timeout"}:
            for job in await jobs.list_waiting_for_slot(self.db, runner.id, runner.now):
                await jobs.refuse(self.db, job.uid, Reason.RUNNER_UNAVAILABLE, error, from_queue=True)
            return self._poll_seconds
        if "full" in results:
            await runners.add_waiting_lines(self.db, runner.id, runner.now)
        missed_a_free_replica = latest.has_room and "empty" not in results
        return self._poll_seconds if missed_a_free_replica else self._offer_seconds

    async def _post_until_claimed(self, runner: Pool) -> tuple[list[str], Pool | None]:
        """Sends offers for as long as another could help. Returns their results, and the runner's latest state."""
        results: list[str] = []
        latest: Pool | None = runner
        tries = TRIES_PER_REPLICA * max(runner.ready_replicas, 1)
        while len(results) < tries and results.count("timeout") + results.count("slow") < MAX_TIMEOUTS:
            results.append(await self._post_offer(runner))
            self.metrics.offers.labels(runner.namespace, runner.name, results[-1]).inc()
            if results[-1] == "claimed":
                break
            latest = await runners.load_pool(self.db, runner.id)
            if not latest or not latest.queued or (ANSWERS.intersection(results) and not latest.has_room):
                break
        return results, latest

    async def _post_offer(self, runner: Pool) -> str:
        """Sends one offer and returns its result. "sealed" means that the runner's token cannot be decrypted."""
        try:
            token = runners.decrypt_token(runner, self.cipher)
        except InvalidTag:
            return "sealed"
        try:
            url, headers = f"{runner.url}/rte/v1/jobs", {"Authorization": f"Bearer {token}"}
            async with self.session.post(url, headers=headers, allow_redirects=False) as response:
                return RESULTS.get(response.status, "unreachable")
        except aiohttp.SocketTimeoutError:
            return "slow"
        except TimeoutError:
            return "timeout"
        except (aiohttp.ClientError, ValueError):
            return "unreachable"
