"""Tests the operator's work queue, its helpers for concurrent work, and the clean-up of its metrics."""

import asyncio

from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import gather_all
from troupe_operator.control import workqueue
from troupe_operator.control.metrics import KEEP_SERIES_SECONDS, Metrics
from troupe_operator.control.workqueue import ArrivalOrder, WorkQueue


def concurrency_of(*answers):
    """Reconciles one key once for each answer, and returns how many reconciles were running as each one started.

    An answer is an exception to raise, a value to return, or "dirty" to add the key again during the reconcile.
    """
    running, seen = [], []

    async def run():
        done = asyncio.Event()

        async def handle(key):
            running.append(key)
            seen.append(len(running))
            answer = answers[len(seen) - 1]
            try:
                if len(seen) == len(answers):
                    done.set()
                if isinstance(answer, Exception):
                    raise answer
                for _ in range(3) if answer == "dirty" else ():
                    queue.add(key)
                    await asyncio.sleep(0)
                return None if answer == "dirty" else answer
            finally:
                running.pop()

        (queue := WorkQueue(handle, workers=3)).add("key")
        working = asyncio.create_task(queue.run())
        await asyncio.wait_for(done.wait(), 30)
        working.cancel()

    asyncio.run(run())
    return seen


def test_a_key_is_reconciled_once_more_after_changes_after_a_failure_and_after_a_requested_delay():
    assert concurrency_of("dirty", UnavailableError("away"), 0.01, None) == [1, 1, 1, 1]


def test_a_failing_step_does_not_cancel_the_steps_beside_it():
    done = []

    async def step(name):
        await asyncio.sleep(0)
        done.append(1 / name)

    async def run():
        return await asyncio.gather(gather_all(step(0), step(1), step(2)), return_exceptions=True)

    assert isinstance(asyncio.run(run())[0], ZeroDivisionError) and done == [1, 0.5]


def test_a_removed_runners_metrics_are_dropped_after_a_delay():
    def runners():
        return {sample.labels["runner"] for sample in metrics.finished.collect()[0].samples}

    metrics = Metrics()
    for name in "ab":
        metrics.init_runner_series("space", name)
    metrics.remove_stale_runner_series({"a", "b"}, now=0)
    metrics.remove_stale_runner_series({"a"}, now=KEEP_SERIES_SECONDS)
    assert runners() == {"a", "b"}
    metrics.remove_stale_runner_series({"a"}, now=KEEP_SERIES_SECONDS + 1)
    assert runners() == {"a"}


def test_workers_go_in_order_of_arrival_and_stop_waiting_for_one_that_hangs(monkeypatch):
    monkeypatch.setattr(workqueue, "MAX_TURN_SECONDS", 0.2)

    async def finishing_order():
        turns, order = ArrivalOrder(), []

        async def work(number, steps):
            async with turns.wait_for_turn():
                for _ in range(steps):
                    await asyncio.sleep(0)
                order.append(number)

        await asyncio.gather(*(work(number, 30 - 10 * number) for number in range(3)))
        async with turns.wait_for_turn():
            await work(3, 0)
        return order

    assert asyncio.run(finishing_order()) == [0, 1, 2, 3]
