"""Each key is handled by one worker at a time, and never forgotten."""

import asyncio

from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import all_of
from troupe_operator.control.metrics import KEEP_SERIES_SECONDS, Metrics
from troupe_operator.control.workqueue import Turns, WorkQueue


def passes_of(*answers):
    """Gives each pass of one key its answer, and returns how many were under way at each start."""
    under_way, seen = [], []

    async def run():
        done = asyncio.Event()

        async def handle(key):
            under_way.append(key)
            seen.append(len(under_way))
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
                under_way.pop()

        (queue := WorkQueue(handle, workers=3)).add("key")
        working = asyncio.create_task(queue.run())
        await asyncio.wait_for(done.wait(), 30)
        working.cancel()

    asyncio.run(run())
    return seen


def test_a_key_comes_back_once_after_changes_during_its_pass_after_a_failure_and_when_it_asks():
    assert passes_of("dirty", UnavailableError("away"), 0.01, None) == [1, 1, 1, 1]


def test_a_step_that_fails_keeps_no_other_from_its_work():
    done = []

    async def step(name):
        await asyncio.sleep(0)
        done.append(1 / name)

    async def run():
        return await asyncio.gather(all_of(step(0), step(1), step(2)), return_exceptions=True)

    assert isinstance(asyncio.run(run())[0], ZeroDivisionError) and done == [1, 0.5]


def test_the_series_of_a_runner_go_some_time_after_it():
    def runners():
        return {sample.labels["runner"] for sample in metrics.finished.collect()[0].samples}

    metrics = Metrics()
    for name in "ab":
        metrics.expect("space", name)
    metrics.remove_stale_runner_series({"a", "b"}, now=0)
    metrics.remove_stale_runner_series({"a"}, now=KEEP_SERIES_SECONDS)
    assert runners() == {"a", "b"}
    metrics.remove_stale_runner_series({"a"}, now=KEEP_SERIES_SECONDS + 1)
    assert runners() == {"a"}


def test_turns_keep_the_order_of_coming_and_give_up_on_one_that_hangs():
    async def passed():
        turns, order = Turns(), []

        async def work(number, steps):
            async with turns.take():
                for _ in range(steps):
                    await asyncio.sleep(0)
                order.append(number)

        await asyncio.gather(*(work(number, 30 - 10 * number) for number in range(3)))
        async with turns.take():
            await work(3, 0)
        return order

    assert asyncio.run(passed()) == [0, 1, 2, 3]
