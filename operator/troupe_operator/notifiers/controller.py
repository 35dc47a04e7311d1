"""Notifier resources into the ledger, an outlet for each of their destinations, and their status."""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from troupe_core.api.notifier import TEST_ANNOTATION, Notifier, NotifierStatus, Test, TestResult
from troupe_core.api.states import Reason
from troupe_core.database import notices
from troupe_core.database.connection import Database
from troupe_core.kube.client import ApiError, Kube
from troupe_core.runtime.errors import NotUsableError
from troupe_core.runtime.tasks import in_background, repeat
from troupe_core.security.encryption import Cipher
from troupe_core.values.wording import counted
from troupe_operator.control.conditions import conditions, post_event
from troupe_operator.control.health import OperatorHealth
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.references import read_secret, text_of
from troupe_operator.control.store import Change, Store
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.notifiers import destinations, plain
from troupe_operator.notifiers.addresses import Guard
from troupe_operator.notifiers.destinations import Destination, WrongUrl
from troupe_operator.notifiers.failures import Fault
from troupe_operator.notifiers.outlet import Outlet, Post

# Secrets may not be watched, so a changed one is found by reading it again.
RECHECK_SECONDS, RETRY_SECONDS = 30, 5
# A write of status for each message would cost the API server more than the message costs anyone.
GATHER_SECONDS = 10
RESULTS = ("delivered", "failed", "refused", "expired")


@dataclass
class Line:
    """One Notifier, as this operator has set it up."""

    notifier: Notifier
    secret: tuple[str, str] | None = None
    problem: NotUsableError | None = None
    outlets: dict[str, Outlet] = field(default_factory=dict)
    wrong: list[WrongUrl] = field(default_factory=list)
    """Their messages wait, and the other destinations get theirs."""
    test: Test | None = None
    testing: str | None = None
    written_at: float = 0

    def close(self) -> None:
        for outlet in self.outlets.values():
            outlet.close()
        self.secret, self.outlets, self.wrong = None, {}, []


class NotifierController:
    def __init__(
        self,
        db: Database,
        cipher: Cipher,
        kube: Kube,
        store: Store[Notifier],
        health: OperatorHealth,
        metrics: Metrics,
        guard: Guard,
        console_url: str | None,
        poll_seconds: float,
    ) -> None:
        self._db, self._cipher, self._kube, self._store, self._guard = db, cipher, kube, store, guard
        self._health, self._metrics, self._poll_seconds = health, metrics, poll_seconds
        self._post = Post(db, health, metrics, console_url, self._on_outlet_change)
        self._session = plain.guarded_session(guard)
        self._lines: dict[str, Line] = {}
        self._pending: dict[str, int] = {}
        self._to_set_up, self._to_report = WorkQueue(self.set_up, workers=2), WorkQueue(self.report, workers=2)
        self._to_remove = WorkQueue(partial(notices.remove, db), workers=1)
        store.listeners.append(self._on_change)

    async def run(self) -> None:
        queues = self._to_set_up, self._to_report, self._to_remove
        await asyncio.gather(*(queue.run() for queue in queues), repeat(self._look, self._poll_seconds))

    async def close(self) -> None:
        for line in self._lines.values():
            line.close()
        await self._session.close()

    def wake(self, namespace: str) -> None:
        for line in self._lines.values():
            for outlet in line.outlets.values() if line.notifier.namespace == namespace else ():
                outlet.wake()

    async def declare_all(self, namespace: str | None) -> None:
        """Before the Jobs follow a restore, since that may end some. It also finds deletions that were missed."""
        unseen = await notices.declared(self._db, namespace)
        try:
            async for notifier in self._kube.find_all(Notifier, namespace):
                unseen.discard(notifier.uid)
                if not notifier.spec_error:
                    await notices.declare(self._db, notifier)
        except ApiError as error:
            if error.status != 403:
                raise
            return  # The Jobs must be compared all the same.
        for uid in unseen:
            await notices.remove(self._db, uid)

    async def expire(self) -> None:
        if not self._health.leading:
            return
        expired = await notices.expire(self._db)
        for notifier in [line.notifier for line in self._lines.values() if line.notifier.uid in expired]:
            self._metrics.notifications.labels(notifier.namespace, notifier.name, "expired").inc(expired[notifier.uid])
            message = f"it has given up {counted(expired[notifier.uid], 'message')}, after a day"
            await post_event(self._kube, notifier, "MessagesExpired", message, warning=True)

    def _on_change(self, change: Change[Notifier]) -> None:
        if change.is_deletion:
            self._to_remove.add(change.resource.uid)
        if change.is_deletion or change.is_new_intent:
            self._to_set_up.add(change.resource.key)

    def _on_outlet_change(self, key: str, is_urgent: bool) -> None:
        if line := self._lines.get(key):
            self._to_report.add_after(key, 0 if is_urgent else line.written_at + GATHER_SECONDS - time.monotonic())

    async def _look(self) -> None:
        """It makes up for lost notifications, and ends each outlet's backoff."""
        if not (self._lines and self._health.leading):
            return
        self._pending = pending = await notices.pending(self._db)
        for key, line in self._lines.items():
            count, shown = pending.get(line.notifier.uid, 0), self._store.held.get(key, line.notifier)
            for outlet in line.outlets.values() if count else ():
                outlet.wake()
            if count != shown.status.pending or not shown.is_seen:
                self._on_outlet_change(key, is_urgent=not shown.is_seen)
            self._test_if_asked(line)

    async def set_up(self, key: str) -> float | None:
        notifier, line = await self._store.read(key), self._lines.get(key)
        if line and not (notifier and notifier.uid == line.notifier.uid):
            self._lines.pop(key).close()
            self._to_remove.add(line.notifier.uid)
            namespace, _, name = key.partition("/")
            self._metrics.notifications.remove_by_labels({"namespace": namespace, "notifier": name})
        if notifier is None:
            return None
        line = self._lines.get(key) or Line(notifier)
        try:
            if notifier.spec_error:
                raise NotUsableError(Reason.INVALID_SPEC, notifier.spec_error)
            await notices.declare(self._db, notifier)
            await self._open_outlets(line, notifier)
        except NotUsableError as problem:
            line.close()
            line.problem = problem
        line.notifier, self._lines[key] = notifier, line
        for result in RESULTS:
            self._metrics.notifications.labels(notifier.namespace, notifier.name, result)
        self._to_report.add(key)
        self._test_if_asked(line)
        is_troubled = line.problem or line.wrong or any(outlet.problem for outlet in line.outlets.values())
        return RETRY_SECONDS if is_troubled else RECHECK_SECONDS

    async def _open_outlets(self, line: Line, notifier: Notifier) -> None:
        name = notifier.spec.secret_ref.name
        secret = await read_secret(self._kube, notifier.namespace, name, "notify", "url")
        if (texts := (text_of(secret, "url"), text_of(secret, "signing-key"))) == line.secret:
            return
        found = await asyncio.to_thread(destinations.parse, name, *texts, self._guard, self._session)
        # The ledger must tell nothing of a URL, not even to someone who can guess it.
        named = {self._cipher.derive(f"destination {one.url}").hex()[:16]: one for one in found}
        await notices.settle(self._db, notifier.uid, [*named])
        line.close()
        line.secret, line.wrong = texts, [one for one in found if isinstance(one, WrongUrl)]
        line.problem = None
        line.outlets = {
            name: Outlet(self._post, notifier, one, name, [*named])
            for name, one in named.items()
            if isinstance(one, Destination)
        }

    def _test_if_asked(self, line: Line) -> None:
        asked = line.notifier.signer(TEST_ANNOTATION)
        if asked and asked != line.testing and self._health.leading:
            line.testing = asked
            in_background(self._test(line, asked))

    async def _test(self, line: Line, asked: str) -> None:
        outlets = [*line.outlets.values()]
        problems = await asyncio.gather(*(outlet.test(line.notifier) for outlet in outlets))
        results = [
            TestResult(destination=outlet.destination.label, problem=problem)
            for outlet, problem in zip(outlets, problems, strict=True)
        ]
        results += [TestResult(destination=one.label, problem=one.problem) for one in line.wrong]
        line.test = Test(id=asked, results=results)
        self._to_report.add(line.notifier.key)

    async def report(self, key: str) -> float | None:
        line, notifier = self._lines.get(key), self._store.held.get(key)
        if not (line and notifier and self._health.leading):
            return None
        if (notifier.uid, notifier.metadata.generation) != (line.notifier.uid, line.notifier.metadata.generation):
            return None
        old, pending = notifier.status, self._pending.get(notifier.uid, 0)
        deliveries = (old.last_delivery_time, *(outlet.delivered_at for outlet in line.outlets.values()))
        status = NotifierStatus(
            observed_generation=notifier.metadata.generation,
            conditions=conditions(old, *_state(line), datetime.now(UTC)),
            last_delivery_time=max(filter(None, deliveries), default=None),
            pending=pending,
            test=line.test or old.test,
        )
        if not (written := await self._store.set_status(notifier, status)):
            return 0
        line.written_at = time.monotonic()
        if status.test and written.signer(TEST_ANNOTATION) == status.test.id:
            return (
                None if await self._store.patch(written, {"metadata": {"annotations": {TEST_ANNOTATION: None}}}) else 0
            )
        return None


def _state(line: Line) -> tuple[dict[str, bool], str, str]:
    if problem := line.problem:
        how = "Reconciling" if problem.reason == Reason.SECRET_MISSING else "Stalled"
        return {"Ready": False, how: True}, problem.reason, str(problem)
    if line.wrong:
        message = "; ".join(f"{one.label} cannot be used: {one.problem}" for one in line.wrong)
        return {"Ready": False, "Stalled": True}, Reason.INVALID_DESTINATION, message
    outlets = line.outlets.values()
    troubles = {outlet.destination.label: outlet.problem for outlet in outlets if outlet.problem}
    if not troubles:
        return {"Ready": True}, Reason.READY, f"it sends to {', '.join(one.destination.sender.name for one in outlets)}"
    message = "; ".join(f"{label}: {problem}" for label, problem in troubles.items())
    if all(problem.fault == Fault.PASSING for problem in troubles.values()):
        return {"Ready": False, "Reconciling": True}, Reason.DELIVERY_FAILING, message
    return {"Ready": False, "Stalled": True}, Reason.DELIVERY_REFUSED, message
