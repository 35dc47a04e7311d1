"""Rings the doorbell of a runner that has ready runs. An offer names no job: the replica claims the best one."""

import asyncio
from collections.abc import Callable

import aiohttp
from cryptography.exceptions import InvalidTag

from troupe_core.ledger import jobs, runners
from troupe_core.ledger.database import Record
from troupe_core.runtime.tasks import in_background, report_failure, wait_for_event
from troupe_operator.context import Operator

RESULTS = {202: "claimed", 204: "empty", 503: "full", 401: "unauthorized"}
ANSWERS = {"claimed", "empty", "full"}
TIMEOUT = aiohttp.ClientTimeout(sock_connect=2, sock_read=2, total=5)
MAX_TIMEOUTS = 2
# Under random balancing, this many tries for each replica miss the only free one less than once in a hundred.
TRIES_PER_REPLICA = 5


def unreachable(runner: Record) -> str:
    return f"the RTE at {runner.url} is unreachable"


class Offers:
    def __init__(self, op: Operator, ring_socket: Callable[[int], None]) -> None:
        self._op = op
        self._ring_socket = ring_socket
        # A Service balances connections, not requests, so each offer takes a new one.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0), timeout=TIMEOUT
        )
        self._bells: dict[int, asyncio.Event] = {}

    async def close(self) -> None:
        await self._session.close()

    def keep_offering(self, runner: int) -> None:
        if runner not in self._bells:
            self._bells[runner] = asyncio.Event()
            in_background(self._serve(runner))

    def ring(self, runner: int) -> None:
        self.keep_offering(runner)
        self._bells[runner].set()

    async def _serve(self, runner_id: int) -> None:
        bell = self._bells[runner_id]
        try:
            while True:
                bell.clear()
                runner = await runners.demand(self._op.db, runner_id)
                if runner and runner.queued:
                    offer = self._offer if runner.mode == "Database" else self._offer_over_socket
                    await wait_for_event(bell, await offer(runner))
                elif not bell.is_set():
                    return
        except Exception as error:  # The next look at the ledger starts this again.
            report_failure("offers", error)
        finally:
            del self._bells[runner_id]

    async def _offer_over_socket(self, runner: Record) -> float:
        if _has_room(runner):
            self._ring_socket(runner.id)
            return self._op.settings.poll_seconds
        if runner.ready_replicas and not runner.trouble:
            await runners.tell_to_wait(self._op.db, runner.id, runner.now)
        return self._op.settings.offer_seconds

    async def _offer(self, runner: Record) -> float:
        """Returns how long to wait before the next round."""
        op = self._op
        results: list[str] = []
        latest: Record | None = runner
        tries = TRIES_PER_REPLICA * max(runner.ready_replicas, 1)
        while len(results) < tries and results.count("timeout") + results.count("slow") < MAX_TIMEOUTS:
            results.append(await self._post(runner))
            op.metrics.offers.labels(runner.namespace, runner.name, results[-1]).inc()
            if results[-1] == "claimed":
                break
            latest = await runners.demand(op.db, runner.id)
            if not latest or not latest.queued or (ANSWERS.intersection(results) and not _has_room(latest)):
                break

        trouble = None if ANSWERS.intersection(results) else unreachable(runner)
        if trouble and "unauthorized" in results:
            trouble = f"the RTE at {runner.url} refuses the Runner's token"
        if "sealed" in results:
            trouble = f"the RTE at {runner.url} has another ENCRYPTION_SECRET than the operator"
        if trouble != runner.trouble:
            await runners.note_trouble(op.db, runner.id, trouble)
        if results[-1] == "claimed" or not latest or not latest.queued:
            return 0
        # A replica that is slow to answer may be claiming, and a token or key that differs may be in mid-rotation.
        if trouble and not runner.waits and set(results) <= {"unreachable", "timeout"}:
            for job in await jobs.lacking_slot(op.db, runner.id, runner.now):
                await jobs.refuse(op.db, job.id, "RunnerUnavailable", trouble, from_queue=True)
            return op.settings.poll_seconds
        if "full" in results:
            await runners.tell_to_wait(op.db, runner.id, runner.now)
        missed_a_free_replica = _has_room(latest) and "empty" not in results
        return op.settings.poll_seconds if missed_a_free_replica else op.settings.offer_seconds

    async def _post(self, runner: Record) -> str:
        try:
            token = runners.token_of(runner, self._op.seal) if runner.sealed_token else ""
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


def _has_room(runner: Record) -> bool:
    return bool(runner.free_slots or runner.unlimited)
