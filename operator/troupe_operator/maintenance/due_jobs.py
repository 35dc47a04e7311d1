"""Advances each job at the moment when it becomes due, as when its window opens or its backoff ends."""

from troupe_core.database import maintenance
from troupe_core.database.connection import Database
from troupe_operator.control.workqueue import WorkQueue

KEY = "due jobs"


class DueJobs:
    """A timer for the next job that is due. It runs apart from the poll, which thousands of due jobs would hold up."""

    def __init__(self, db: Database) -> None:
        self._queue = WorkQueue(lambda _: maintenance.advance_due_jobs(db), workers=1)

    def advance_in(self, seconds: float = 0) -> None:
        self._queue.add_after(KEY, seconds)

    async def run(self) -> None:
        await self._queue.run()
