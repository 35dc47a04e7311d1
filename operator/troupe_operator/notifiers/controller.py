"""Reconciles Notifiers: stores each in the database, runs a delivery queue for each URL, and writes its status."""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from troupe_core.api.common import Condition
from troupe_core.api.notifier import TEST_ANNOTATION, Notifier, NotifierStatus, NotifierTest, TestResult
from troupe_core.api.states import Reason
from troupe_core.database import notifications
from troupe_core.kube.client import ApiError
from troupe_core.runtime.errors import NotUsableError
from troupe_core.runtime.tasks import in_background, repeat
from troupe_core.values.phrases import counted
from troupe_operator.control.conditions import conditions, post_event
from troupe_operator.control.context import Component, Context
from troupe_operator.control.references import read_secret, text_of
from troupe_operator.control.store import Change
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.notifiers import destinations, json_webhook
from troupe_operator.notifiers.addresses import AddressFilter
from troupe_operator.notifiers.delivery_queue import DeliveryQueue
from troupe_operator.notifiers.destinations import Destination, InvalidUrl
from troupe_operator.notifiers.failures import FailureKind
from troupe_operator.notifiers.wording import Renderer, Wording

# The operator has no right to watch Secrets, so it reads each one again at these intervals to find changes.
RECHECK_SECONDS, RETRY_SECONDS = 30, 5
# The status is written at most this often, because a write for every message would load the API server.
STATUS_INTERVAL_SECONDS = 10
RESULTS = ("delivered", "failed", "refused", "expired")


@dataclass
class NotifierState:
    """What this operator holds in memory for one Notifier: its Secret's values, its queues and its last test."""

    notifier: Notifier
    wording: Wording
    secret: tuple[str, str] | None = None
    problem: NotUsableError | None = None
    queues: dict[str, DeliveryQueue] = field(default_factory=dict)
    invalid_urls: list[InvalidUrl] = field(default_factory=list)
    """Messages for these URLs wait in the database, while the valid URLs still get theirs."""
    test: NotifierTest | None = None
    running_test_id: str | None = None
    written_at: float = 0

    def close(self) -> None:
        for queue in self.queues.values():
            queue.close()
        self.secret, self.queues, self.invalid_urls = None, {}, []


class NotifierController(Component):
    def __init__(self, context: Context, address_filter: AddressFilter) -> None:
        super().__init__(context)
        self._store, self._address_filter = self.stores[Notifier], address_filter
        self._session = json_webhook.filtered_session(address_filter)
        self._renderer = Renderer()
        self._states: dict[str, NotifierState] = {}
        self._pending: dict[str, int] = {}
        self._to_set_up, self._to_report = WorkQueue(self.set_up, workers=2), WorkQueue(self.report, workers=2)
        self._to_remove = WorkQueue(partial(notifications.remove_notifier, self.db), workers=1)
        self._store.listeners.append(self._on_change)

    async def run(self) -> None:
        queues = self._to_set_up, self._to_report, self._to_remove
        await asyncio.gather(*(queue.run() for queue in queues), repeat(self._poll, self.context.poll_seconds))

    async def close(self) -> None:
        for state in self._states.values():
            state.close()
        await self._session.close()

    def wake(self, namespace: str) -> None:
        for state in self._states.values():
            for queue in state.queues.values() if state.notifier.namespace == namespace else ():
                queue.wake()

    async def declare_all(self, namespace: str | None) -> None:
        """Makes the Notifiers in the database match those in the cluster.

        Recovery after a restore calls this first, so that the Jobs which it ends are reported to their Notifiers.
        """
        unseen = await notifications.list_notifier_uids(self.db, namespace)
        try:
            async for notifier in self.kube.find_all(Notifier, namespace):
                unseen.discard(notifier.uid)
                if not notifier.spec_error:
                    await notifications.declare_notifier(self.db, notifier)
        except ApiError as error:
            if error.status != 403:
                raise
            return  # A missing right to list Notifiers must not stop the recovery of the Jobs.
        for uid in unseen:
            await notifications.remove_notifier(self.db, uid)

    async def expire(self) -> None:
        if not self.health.leading:
            return
        expired = await notifications.delete_expired(self.db)
        for notifier in [state.notifier for state in self._states.values() if state.notifier.uid in expired]:
            self.metrics.notifications.labels(notifier.namespace, notifier.name, "expired").inc(expired[notifier.uid])
            message = f"{counted(expired[notifier.uid], 'message')} could not be delivered for a day, and expired"
            await post_event(self.kube, notifier, "MessagesExpired", message, warning=True)

    def _on_change(self, change: Change[Notifier]) -> None:
        if change.is_deletion:
            self._to_remove.add(change.resource.uid)
        if change.is_deletion or change.is_new_intent:
            self._to_set_up.add(change.resource.key)

    def _on_queue_change(self, key: str, is_urgent: bool) -> None:
        if state := self._states.get(key):
            seconds = 0 if is_urgent else state.written_at + STATUS_INTERVAL_SECONDS - time.monotonic()
            self._to_report.add_after(key, seconds)

    async def _poll(self) -> None:
        """Wakes each queue that has messages waiting, in case a NOTIFY was lost or the queue's backoff has ended."""
        if not (self._states and self.health.leading):
            return
        self._pending = pending = await notifications.count_unsent(self.db)
        for key, state in self._states.items():
            count, shown = pending.get(state.notifier.uid, 0), self._store.cached.get(key, state.notifier)
            for queue in state.queues.values() if count else ():
                queue.wake()
            if count != shown.status.pending or not shown.is_seen:
                self._on_queue_change(key, is_urgent=not shown.is_seen)
            self._test_if_requested(state)

    async def set_up(self, key: str) -> float | None:
        notifier, state = await self._store.read(key), self._states.get(key)
        if state and not (notifier and notifier.uid == state.notifier.uid):
            self._states.pop(key).close()
            self._to_remove.add(state.notifier.uid)
            namespace, _, name = key.partition("/")
            self.metrics.notifications.remove_by_labels({"namespace": namespace, "notifier": name})
        if notifier is None:
            return None
        report = partial(self._to_report.add, key)
        state = self._states.get(key) or NotifierState(notifier, Wording(self._renderer, report))
        try:
            if notifier.spec_error:
                raise NotUsableError(Reason.INVALID_SPEC, notifier.spec_error)
            await notifications.declare_notifier(self.db, notifier)
            await state.wording.set_templates(notifier)
            await self._open_queues(state, notifier)
        except NotUsableError as problem:
            state.close()
            state.problem = problem
        state.notifier, self._states[key] = notifier, state
        for result in RESULTS:
            self.metrics.notifications.labels(notifier.namespace, notifier.name, result)
        self._to_report.add(key)
        self._test_if_requested(state)
        has_problem = state.problem or state.invalid_urls or any(queue.problem for queue in state.queues.values())
        return RETRY_SECONDS if has_problem else RECHECK_SECONDS

    async def _open_queues(self, state: NotifierState, notifier: Notifier) -> None:
        name = notifier.spec.secret_ref.name
        secret = await read_secret(self.kube, notifier.namespace, name, "notify", "url")
        if (texts := (text_of(secret, "url"), text_of(secret, "signing-key"))) == state.secret:
            return
        found = await asyncio.to_thread(destinations.parse, name, *texts, self._address_filter, self._session)
        # A destination's name in the database is a keyed hash, so that a reader cannot confirm a guess of the URL.
        named = {self.cipher.derive(f"destination {one.url}").hex()[:16]: one for one in found}
        await notifications.settle_fully_sent(self.db, notifier.uid, [*named])
        state.close()
        state.secret, state.invalid_urls = texts, [one for one in found if isinstance(one, InvalidUrl)]
        state.problem = None
        state.queues = {
            name: DeliveryQueue(self.context, notifier, one, name, [*named], state.wording, self._on_queue_change)
            for name, one in named.items()
            if isinstance(one, Destination)
        }

    def _test_if_requested(self, state: NotifierState) -> None:
        test_id = state.notifier.printable_annotation(TEST_ANNOTATION)
        if test_id and test_id != state.running_test_id and self.health.leading:
            state.running_test_id = test_id
            in_background(self._test(state, test_id))

    async def _test(self, state: NotifierState, test_id: str) -> None:
        samples, rendered = await state.wording.render_samples(state.notifier, self.context.console_url)
        queues = [*state.queues.values()]
        problems = await asyncio.gather(*(queue.test(state.notifier, rendered) for queue in queues))
        results = [
            TestResult(destination=queue.destination.label, problem=problem)
            for queue, problem in zip(queues, problems, strict=True)
        ]
        results += [TestResult(destination=one.label, problem=one.problem) for one in state.invalid_urls]
        state.test = NotifierTest(id=test_id, results=results, samples=samples or None)
        self._to_report.add(state.notifier.key)

    async def report(self, key: str) -> float | None:
        state, notifier = self._states.get(key), self._store.cached.get(key)
        if not (state and notifier and self.health.leading):
            return None
        if (notifier.uid, notifier.metadata.generation) != (state.notifier.uid, state.notifier.metadata.generation):
            return None
        old, pending = notifier.status, self._pending.get(notifier.uid, 0)
        deliveries = (old.last_delivery_time, *(queue.delivered_at for queue in state.queues.values()))
        status = NotifierStatus(
            observed_generation=notifier.metadata.generation,
            conditions=_build_conditions(state, old),
            last_delivery_time=max(filter(None, deliveries), default=None),
            pending=pending,
            test=state.test or old.test,
        )
        if not (written := await self._store.set_status(notifier, status)):
            return 0
        state.written_at = time.monotonic()
        if status.test and written.printable_annotation(TEST_ANNOTATION) == status.test.id:
            is_removed = await self._store.patch(written, {"metadata": {"annotations": {TEST_ANNOTATION: None}}})
            return None if is_removed else 0
        return None


def _build_conditions(state: NotifierState, old: NotifierStatus) -> list[Condition]:
    values, reason, message = _describe_state(state)
    if not (problem := state.wording.problem):
        return conditions(old, values, reason, message, datetime.now(UTC))
    # Messages still arrive, so the Notifier stays ready. A problem with delivery matters more, and is named first.
    degraded = Reason.TEMPLATE_FAILED, f"{problem}; the standard text is sent instead", datetime.now(UTC)
    first = degraded if reason == Reason.READY else (reason, message, degraded[2])
    return conditions(old, values, *first) + conditions(old, {"Degraded": True}, *degraded)


def _describe_state(state: NotifierState) -> tuple[dict[str, bool], str, str]:
    if problem := state.problem:
        how = "Reconciling" if problem.reason == Reason.SECRET_MISSING else "Stalled"
        return {"Ready": False, how: True}, problem.reason, str(problem)
    if state.invalid_urls:
        message = "; ".join(f"{one.label} cannot be used: {one.problem}" for one in state.invalid_urls)
        return {"Ready": False, "Stalled": True}, Reason.INVALID_DESTINATION, message
    queues = state.queues.values()
    errors = {queue.destination.label: queue.problem for queue in queues if queue.problem}
    if not errors:
        return {"Ready": True}, Reason.READY, f"it sends to {', '.join(one.destination.sender.name for one in queues)}"
    message = "; ".join(f"{label}: {problem}" for label, problem in errors.items())
    if all(problem.kind == FailureKind.TRANSIENT for problem in errors.values()):
        return {"Ready": False, "Reconciling": True}, Reason.DELIVERY_FAILING, message
    return {"Ready": False, "Stalled": True}, Reason.DELIVERY_REFUSED, message
