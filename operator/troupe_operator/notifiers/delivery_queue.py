"""Delivers one Notifier's queued notifications to one destination, in order, with retries and a rate limit.

Each destination has its own queue and asyncio task, so a slow destination does not delay the others.
"""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime

from troupe_core.api.notifier import EventType, Notifier
from troupe_core.database import notifications, recovery
from troupe_core.database.rows import QueuedNotification
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import repeat
from troupe_operator.control.context import Component, Context
from troupe_operator.notifiers import formatting
from troupe_operator.notifiers.destinations import Destination
from troupe_operator.notifiers.failures import FailureKind, NotSentError
from troupe_operator.notifiers.json_webhook import JsonWebhook
from troupe_operator.notifiers.payload import Payload, load_payload, test_payload
from troupe_operator.notifiers.wording import Rendered, Wording

# Chat and mail get up to BURST messages at once. After that, they get one summary every PAUSE_SECONDS.
BURST, PAUSE_SECONDS = 3, 30
MAX_SUMMARY_SIZE, PAGE = 10_000, 50
LONGEST_BACKOFF_SECONDS = 300
POSTPONE_SECONDS, REFUSALS_IN_A_ROW = 600, 5


OnChange = Callable[[str, bool], None]
"""Asks for a status update. The arguments are the Notifier's key and whether its conditions have changed."""


class DeliveryQueue(Component):
    def __init__(
        self,
        context: Context,
        notifier: Notifier,
        destination: Destination,
        name: str,
        all_names: list[str],
        wording: Wording,
        on_change: OnChange,
    ) -> None:
        """`name` identifies this destination in the database, and `all_names` identify all of the Notifier's."""
        super().__init__(context)
        self._notifier, self._name, self._all_names, self._on_change = notifier, name, all_names, on_change
        self.destination, self._wording = destination, wording
        self.problem: NotSentError | None = None
        self._has_tried = False
        self.delivered_at: datetime | None = None
        self._wake_event = asyncio.Event()
        self._failures, self._not_before, self._burst_refilled_at = 0, 0.0, 0.0
        self._postponed: dict[str, float] = {}
        # The controller wakes the queue while any message is waiting, so the queue needs no retry timer.
        self._task = asyncio.create_task(repeat(self._deliver, LONGEST_BACKOFF_SECONDS, self._wake_event))

    def wake(self) -> None:
        if time.monotonic() >= self._not_before:
            self._wake_event.set()

    def close(self) -> None:
        self._task.cancel()

    async def test(self, notifier: Notifier, rendered: Rendered | None) -> str | None:
        """Sends a test message, and returns the error if there is one. A success ends the queue's backoff."""
        try:
            await self._send_one(sample := test_payload(notifier), rendered)
            if not isinstance(sender := self.destination.sender, JsonWebhook) and not sender.takes_summaries:
                # The test has opened an incident in the pager, and this second message resolves it.
                await self._send_one(sample.model_copy(update={"events": [EventType.RECOVERED]}), None)
        except NotSentError as failure:
            self._set_problem(failure)
            return str(failure)
        self._failures, self._not_before, self._postponed = 0, 0, {}
        self._set_problem(None)
        return None

    async def _deliver(self) -> None:
        now, takes_summaries = time.monotonic(), self.destination.sender.takes_summaries
        if not self.health.leading or now < self._not_before:
            return
        self._postponed = {one: until for one, until in self._postponed.items() if until > now}
        limit = MAX_SUMMARY_SIZE if takes_summaries else PAGE
        found = await notifications.list_unsent(self.db, self._notifier.uid, self._name, [*self._postponed], limit)
        allowed = max(BURST - max(self._burst_refilled_at - now, 0) / PAUSE_SECONDS, 1)
        for batch in [found] if takes_summaries and len(found) > allowed else [[one] for one in found]:
            if not self.health.leading or not await self._attempt(batch):
                return
        if len(found) == limit:
            self.wake()

    async def _attempt(self, batch: list[QueuedNotification]) -> bool:
        """Sends one message or one summary, and returns whether the next may be sent immediately."""
        ids, failure = [one.id for one in batch], None
        try:
            await self._send(batch)
        except NotSentError as error:
            failure = error
        result = "delivered" if not failure else "failed" if failure.kind == FailureKind.TRANSIENT else "refused"
        self.metrics.notifications.labels(self._notifier.namespace, self._notifier.name, result).inc()
        now = time.monotonic()
        self._failures = self._failures + 1 if failure and failure.kind != FailureKind.SOME_RECIPIENTS else 0
        # A destination that refuses several messages in a row probably refuses all of them, so the queue backs off.
        if failure and self._failures > (REFUSALS_IN_A_ROW if failure.kind == FailureKind.MESSAGE else 0):
            self._not_before = now + max(failure.wait, min(2 ** min(self._failures - 1, 10), LONGEST_BACKOFF_SECONDS))
        elif self.destination.sender.takes_summaries:
            self._burst_refilled_at = max(self._burst_refilled_at, now) + PAUSE_SECONDS
            self._not_before = self._burst_refilled_at - (BURST - 1) * PAUSE_SECONDS
        if failure and failure.kind == FailureKind.MESSAGE:
            self._postponed |= dict.fromkeys(ids, now + POSTPONE_SECONDS)
        elif not failure or failure.kind == FailureKind.SOME_RECIPIENTS:
            self.delivered_at = datetime.now(UTC)
            await self._mark_delivered(ids)
        self._set_problem(failure or (self.problem if self._postponed else None))
        return time.monotonic() >= self._not_before

    async def _mark_delivered(self, ids: list[str]) -> None:
        """Retries until the database is available, because an unrecorded delivery would be sent again."""
        while True:
            try:
                return await notifications.mark_sent(self.db, self._notifier.uid, ids, self._name, self._all_names)
            except UnavailableError:
                await asyncio.sleep(1)

    def _set_problem(self, problem: NotSentError | None) -> None:
        has_changed = not self._has_tried or str(problem) != str(self.problem)
        self.problem, self._has_tried = problem, True
        self._on_change(self._notifier.key, has_changed)

    async def _send(self, batch: list[QueuedNotification]) -> None:
        sender = self.destination.sender
        selected = formatting.select_for_summary(batch)
        listed = [await load_payload(self.db, one, self.context.console_url) for one in selected]
        await recovery.check_same_epoch(self.db, batch[0].epoch)
        if len(batch) == 1 or isinstance(sender, JsonWebhook):
            await self._send_one(listed[0], await self._wording.render(listed[0]))
        else:
            message = formatting.format_summary(batch, listed, self._notifier.namespace, sender.service.quote)
            await sender.send(message, batch[0].id, self._notifier.key)

    async def _send_one(self, payload: Payload, rendered: Rendered | None) -> None:
        if isinstance(sender := self.destination.sender, JsonWebhook):
            if rendered:
                payload.title, payload.body = rendered.as_plain_text(payload)
            await sender.send(payload)
        else:
            message = (rendered or Rendered()).format_message(payload, sender.service.quote)
            is_resolving = message.severity == "success" and not sender.takes_summaries
            for origin in dict.fromkeys([payload.origin, *(payload.resolves if is_resolving else [])]):
                await sender.send(message, payload.id, origin)
