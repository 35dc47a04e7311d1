"""Lists the tasks of archived Jobs that changed one host or failed on it, with their diffs."""

from collections import defaultdict

from troupe_core.database import output_chunks
from troupe_core.database.connection import Database, RawRow
from troupe_core.protocol.history import TaskEntry
from troupe_core.protocol.task_results import strip_colours

# This bounds the diffs of one Job on one host.
MAX_DIFF_CHARS = 256 * 1024
# A row of `task_result` lists many hosts, each with the number of its event. This query picks out one host.
TASKS_OF_HOST = """
SELECT job_id, number, kind, task, origin FROM task_result, unnest(array_positions(hosts, :host)) AS place,
    LATERAL (SELECT numbers[place] AS number) own
WHERE job_id = ANY (:jobs) ORDER BY job_id, number, kind = 'failed'
"""


async def load_results(db: Database, job_ids: list[int], host: str) -> dict[int, list[RawRow]]:
    """Maps each Job's id to the host's rows of `task_result`, for `build_tasks`."""
    by_job: dict[int, list[RawRow]] = {job_id: [] for job_id in job_ids}
    for result in await db.rows(TASKS_OF_HOST, host=host, jobs=job_ids):
        by_job[result.job_id].append(result)
    return by_job


async def build_tasks(db: Database, job: RawRow, results: list[RawRow]) -> list[TaskEntry]:
    task_list = _TaskList(db, job)
    for result in results:
        if result.kind == "diff":
            await task_list.add_diff(result)
        else:
            task_list.add_result(result)
    return task_list.tasks


class _TaskList:
    """Builds the tasks of one Job on one host from that host's rows of `task_result`, taken in the order of events."""

    def __init__(self, db: Database, job: RawRow) -> None:
        self.tasks: list[TaskEntry] = []
        self._db, self._job, self._chars_left = db, job, MAX_DIFF_CHARS
        # Ansible prints a diff just before its result, so each waits here under its task's name.
        self._pending_diffs = defaultdict[str | None, str](str)
        # This is the text of each event in the chunk of output that was read last, by the event's number.
        self._stdout: dict[int, str] = {}
        # The entry of a loop's first changed item stands for the whole loop, until the loop's own result comes.
        self._open_loop: TaskEntry | None = None

    async def add_diff(self, row: RawRow) -> None:
        if self._chars_left > 0 and row.number not in self._stdout:
            chunk = await output_chunks.read_chunk_after(self._db, self._job.id, row.number - 1)
            self._stdout = {event["number"]: event["stdout"] for event in chunk}
        text = strip_colours(self._stdout.get(row.number, ""))
        loop = self._open_loop if self._open_loop and self._open_loop["task"] == row.task else None
        diff = (loop["diff"] or "") if loop else self._pending_diffs[row.task]
        if self._chars_left > 0 and len(text) <= self._chars_left:
            diff += text
        elif (marker := f"[diffs are cut here; see troupe logs {self._job.name}]\n") not in diff:
            diff += marker
        self._chars_left -= len(text)
        if loop:
            loop["diff"] = diff
        else:
            self._pending_diffs[row.task] = diff

    def add_result(self, row: RawRow) -> None:
        # `origin` has the task's module, file and line. Rows that early releases stored lack it. Such a Job has a row
        # for each item of a loop, and only the Job's mode says whether a change was real.
        origin = row.origin or {}
        if not origin and self.tasks and (self.tasks[-1]["task"], self.tasks[-1]["result"]) == (row.task, row.kind):
            return
        is_predicted = row.kind == "predicted" or (row.kind == "changed" and not origin and self._job.mode == "check")
        entry = TaskEntry(
            job=self._job.name,
            task=row.task,
            result="would change" if is_predicted else row.kind,
            module=origin.get("module"),
            file=origin.get("file"),
            line=origin.get("line"),
            diff=self._pending_diffs.pop(row.task, None) or None,
        )
        if self._open_loop and "item" not in origin and _result_and_place(entry) == _result_and_place(self._open_loop):
            self._open_loop["task"] = entry["task"]
        else:
            self.tasks.append(entry)
        self._open_loop = entry if "item" in origin else None


def _result_and_place(task: TaskEntry) -> tuple[object, ...]:
    return task["result"], task["file"], task["line"]
