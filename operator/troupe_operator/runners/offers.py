"""Tells a runner that it has ready runs. An offer names no job: the replica claims the best one."""

import asyncio
from collections.abc import Callable

import aiohttp
from cryptography.exceptions import InvalidTag

from troupe_core.api.states import Reason
from troupe_core.database import jobs, runners
from troupe_core.database.connection import Database
from troupe_core.database.rows import Pool
from troupe_core.runtime.tasks import in_background, report_failure, wait_for_event
from troupe_core.security.encryption import Cipher
from troupe_operator.control.metrics import Metrics

RESULTS = {202: "claimed", 204: "empty", 503: "full", 401: "unauthorized"}
ANSWERS = {"claimed", "empty", "full"}
TIMEOUT = aiohttp.ClientTimeout(sock_connect=2, sock_read=2, total=5)
MAX_TIMEOUTS = 2
# Under random balancing, this many tries for each replica miss the only free one less than once in a hundred.
TRIES_PER_REPLICA = 5


class Offers:
    def __init__(
        self,
        db: Database,
        cipher: Cipher,
        metrics: Metrics,
        offer_over_socket: Callable[[int], None],
        *,
        poll_seconds: float,
        offer_seconds: float,
    ) -> None:
        self._db, self._cipher, self._metrics, self._hint = db, cipher, metrics, offer_over_socket
        self._poll_seconds, self._offer_seconds = poll_seconds, offer_seconds
        # A Service balances connections, not requests, so each offer takes a new one.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0), timeout=TIMEOUT
        )
        self._wakes: dict[int, asyncio.Event] = {}

    async def close(self) -> None:
        await self._session.close()

    def keep_offering(self, runner: int) -> None:
        if runner not in self._wakes:
            self._wakes[runner] = asyncio.Event()
            in_background(self._serve(runner))

    def offer_now(self, runner: int) -> None:
        self.keep_offering(runner)
        self._wakes[runner].set()

    async def _serve(self, runner_id: int) -> None:
        wake = self._wakes[runner_id]
        try:
            while True:
                wake.clear()
                runner = await runners.demand(self._db, runner_id)
                if runner and runner.queued:
                    offer = self._offer if runner.mode == "Database" else self._offer_over_socket
                    await wait_for_event(wake, await offer(runner))
                elif not wake.is_set():
                    return
        except Exception as error:  # The next look at the ledger starts this again.
            report_failure("offers", error)
        finally:
            del self._wakes[runner_id]

    async def _offer_over_socket(self, runner: Pool) -> float:
        if runner.has_room:
            self._hint(runner.id)
            return self._poll_seconds
        if runner.ready_replicas and not runner.connection_error:
            await runners.tell_to_wait(self._db, runner.id, runner.now)
        return self._offer_seconds

    async def _offer(self, runner: Pool) -> float:
        """Returns how long to wait before the next round."""
        results: list[str] = []
        latest: Pool | None = runner
        tries = TRIES_PER_REPLICA * max(runner.ready_replicas, 1)
        while len(results) < tries and results.count("timeout") + results.count("slow") < MAX_TIMEOUTS:
            results.append(await self._post(runner))
            self._metrics.offers.labels(runner.namespace, runner.name, results[-1]).inc()
            if results[-1] == "claimed":
                break
            latest = await runners.demand(self._db, runner.id)
            if not latest or not latest.queued or (ANSWERS.intersection(results) and not latest.has_room):
                break

        error = None if ANSWERS.intersection(results) else f"the RTE at {runner.url} is unreachable"
        if error and "unauthorized" in results:
            error = f"the RTE at {runner.url} refuses the Runner's token"
        if "sealed" in results:
            error = f"the RTE at {runner.url} has another ENCRYPTION_SECRET than the operator"
        if error != runner.connection_error:
            await runners.set_connection_error(self._db, runner.id, error)
        if results[-1] == "claimed" or not latest or not latest.queued:
            return 0
        # A replica that is slow to answer may be claiming, and a token or key that differs may be in mid-rotation.
        if error and not runner.waits and set(results) <= {"unreachable", "timeout"}:
            for job in await jobs.lacking_slot(self._db, runner.id, runner.now):
                await jobs.refuse(self._db, job.uid, Reason.RUNNER_UNAVAILABLE, error, from_queue=True)
            return self._poll_seconds
        if "full" in results:
            await runners.tell_to_wait(self._db, runner.id, runner.now)
        missed_a_free_replica = latest.has_room and "empty" not in results
        return self._poll_seconds if missed_a_free_replica else self._offer_seconds

    async def _post(self, runner: Pool) -> str:
        try:
            token = runners.token_of(runner, self._cipher)
        except InvalidTag:
            return "sealed"
        try:
            url, headers = f"{runner.url}/rte/v1/jobs", {"Authorization": f"Bearer {token}"}
            async with self._session.post(url, headers=headers, allow_redirects=False) as response:
                return RESULTS.get(response.status, "unreachable")
        except aiohttp.SocketTimeoutError:
            return "slow"
        except TimeoutError:
            return "timeout"
        except (aiohttp.ClientError, ValueError):
            return "unreachable"
