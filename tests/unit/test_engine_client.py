"""Tests how the RTE waits for a supervised process, with pipes in place of the process."""

import asyncio
import json
import os
import socket

from troupe_rte.engine_client import SupervisedProcess

EXIT = {"cause": "exited", "code": 0}


def supervised():
    """Returns a `SupervisedProcess`, and a function that makes it exit."""
    (control, theirs), (output, writing), (report, reporting) = socket.socketpair(), os.pipe(), os.pipe()

    def end():
        theirs.sendall(json.dumps(EXIT).encode())
        theirs.close(), os.close(writing), os.close(reporting)

    return SupervisedProcess(control, output, report), end


async def ignore(_):
    pass


async def let_tasks_run():
    for _ in range(20):
        await asyncio.sleep(0)


def test_a_wait_that_is_cancelled_twice_leaves_no_later_one_hanging():
    async def main():
        first, end_first = supervised()
        waiting = asyncio.create_task(first.wait(ignore))
        for _ in range(3):
            await let_tasks_run()
            waiting.cancel()
        await let_tasks_run()
        # The second process would get the first one's descriptor numbers, if those had been closed too early.
        second, end = supervised()
        waiting = asyncio.create_task(second.wait(ignore))
        await let_tasks_run()
        end()
        done, _ = await asyncio.wait([waiting], timeout=10)
        assert done and waiting.result() == EXIT
        end_first()
        await let_tasks_run()

    asyncio.run(main())
