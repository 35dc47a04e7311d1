"""Takes one Notifier's notices to one destination, in order. Each has a task of its own, so none waits for another."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn

from troupe_core.api.notifier import Notifier, Occasion
from troupe_core.database import notices, recovery
from troupe_core.database.connection import Database
from troupe_core.database.rows import Notice
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import repeat
from troupe_operator.control.health import OperatorHealth
from troupe_operator.control.metrics import Metrics
from troupe_operator.notifiers import letters, news
from troupe_operator.notifiers.destinations import Destination
from troupe_operator.notifiers.failures import Fault, NotSentError
from troupe_operator.notifiers.news import News
from troupe_operator.notifiers.plain import Plain

# People get so many messages at once, and then one for each pause, which sums up all that has come meanwhile.
BURST, PAUSE_SECONDS = 3, 30
MAX_SUMMED_UP, PAGE = 10_000, 50
LONGEST_BACKOFF_SECONDS = 300
SET_ASIDE_SECONDS, REFUSALS_IN_A_ROW = 600, 5


@dataclass(frozen=True)
class Post:
    """What all outlets share."""

    db: Database
    health: OperatorHealth
    metrics: Metrics
    console_url: str | None
    on_change: Callable[[str, bool], None]
    """Takes a Notifier's key, and whether its conditions are to change."""


class Outlet:
    def __init__(
        self, post: Post, notifier: Notifier, destination: Destination, name: str, everyone: list[str]
    ) -> None:
        """`name` is the destination's in the ledger, and `everyone` has those of all the Notifier's."""
        self._post, self._notifier, self._name, self._everyone = post, notifier, name, everyone
        self.destination = destination
        self.problem: NotSentError | None = None
        self._is_tried = False
        self.delivered_at: datetime | None = None
        self._wanted = asyncio.Event()
        self._failures, self._not_before, self._rested_at = 0, 0.0, 0.0
        self._set_aside: dict[str, float] = {}
        self._task = asyncio.create_task(self._run())

    def wake(self) -> None:
        if time.monotonic() >= self._not_before:
            self._wanted.set()

    def close(self) -> None:
        self._task.cancel()

    async def test(self, notifier: Notifier) -> str | None:
        """Why a sample did not arrive. If it did, what waits is tried at once."""
        try:
            await self._send_one(sample := news.sample(notifier))
            if not isinstance(sender := self.destination.sender, Plain) and not sender.takes_summaries:
                await self._send_one(sample.model_copy(update={"events": [Occasion.RECOVERED]}))  # A pager's incident.
        except NotSentError as failure:
            self._note(failure)
            return str(failure)
        self._failures, self._not_before, self._set_aside = 0, 0, {}
        self._note(None)
        return None

    async def _run(self) -> NoReturn:
        """The controller wakes it for as long as anything waits, so it needs no timer."""
        await repeat(self._deliver, LONGEST_BACKOFF_SECONDS, self._wanted)

    async def _deliver(self) -> None:
        now, sums_up = time.monotonic(), self.destination.sender.takes_summaries
        if not self._post.health.leading or now < self._not_before:
            return
        self._set_aside = {one: until for one, until in self._set_aside.items() if until > now}
        most = MAX_SUMMED_UP if sums_up else PAGE
        found = await notices.waiting(self._post.db, self._notifier.uid, self._name, [*self._set_aside], most)
        allowed = max(BURST - (self._rested_at - now) / PAUSE_SECONDS, 1) if self._rested_at > now else BURST
        for batch in [found] if sums_up and len(found) > allowed else [[one] for one in found]:
            if not self._post.health.leading or not await self._attempt(batch):
                return
        if len(found) == most:
            self.wake()

    async def _attempt(self, batch: list[Notice]) -> bool:
        """False if the next is to wait."""
        post, ids, failure = self._post, [one.id for one in batch], None
        try:
            await self._send(batch)
        except NotSentError as error:
            failure = error
        result = "delivered" if not failure else "failed" if failure.fault == Fault.PASSING else "refused"
        post.metrics.notifications.labels(self._notifier.namespace, self._notifier.name, result).inc()
        now = time.monotonic()
        self._failures = self._failures + 1 if failure and failure.fault != Fault.SOME_RECIPIENTS else 0
        # One that refuses message after message would refuse all.
        if failure and self._failures > (REFUSALS_IN_A_ROW if failure.fault == Fault.MESSAGE else 0):
            self._not_before = now + max(failure.wait, min(2 ** min(self._failures - 1, 10), LONGEST_BACKOFF_SECONDS))
        elif self.destination.sender.takes_summaries:
            self._rested_at = max(self._rested_at, now) + PAUSE_SECONDS
            self._not_before = self._rested_at - (BURST - 1) * PAUSE_SECONDS
        if failure and failure.fault == Fault.MESSAGE:
            self._set_aside |= dict.fromkeys(ids, now + SET_ASIDE_SECONDS)
        elif not failure or failure.fault == Fault.SOME_RECIPIENTS:
            self.delivered_at = datetime.now(UTC)
            await self._note_served(ids)
        self._note(failure or (self.problem if self._set_aside else None))
        return time.monotonic() >= self._not_before

    async def _note_served(self, ids: list[str]) -> None:
        """Giving up while the database is away would send the message again."""
        while True:
            try:
                return await notices.serve(self._post.db, self._notifier.uid, ids, self._name, self._everyone)
            except UnavailableError:
                await asyncio.sleep(1)

    def _note(self, problem: NotSentError | None) -> None:
        is_news = not self._is_tried or str(problem) != str(self.problem)
        self.problem, self._is_tried = problem, True
        self._post.on_change(self._notifier.key, is_news)

    async def _send(self, batch: list[Notice]) -> None:
        post, sender = self._post, self.destination.sender
        listed = [await news.gather(post.db, one, post.console_url) for one in letters.most_urgent(batch)]
        await recovery.check_same_epoch(post.db, batch[0].epoch)
        if len(batch) == 1 or isinstance(sender, Plain):
            await self._send_one(listed[0])
        else:
            letter = letters.about_many(batch, listed, self._notifier.namespace, sender.kind.quote)
            await sender.send(letter, batch[0].id, self._notifier.key)

    async def _send_one(self, told: News) -> None:
        if isinstance(sender := self.destination.sender, Plain):
            await sender.send(told)
        else:
            letter = letters.about_one(told, sender.kind.quote)
            is_resolving = letter.mood == "success" and not sender.takes_summaries
            for origin in dict.fromkeys([told.origin, *(told.resolves if is_resolving else [])]):
                await sender.send(letter, told.id, origin)
