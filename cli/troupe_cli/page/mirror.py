"""A summary of every Job in view, kept current by a watch, so that the page asks for only what it shows."""

import asyncio
from collections import Counter

from troupe_cli.session import RETRY_SECONDS, Session, explain
from troupe_core.api.job import Job
from troupe_core.api.resource import Body
from troupe_core.api.states import FINAL_PHASES, Phase
from troupe_core.kube.client import ApiError, path

PAGE_ROWS = 50
QUEUE_ORDER = {Phase.RUNNING: 0, Phase.QUEUED: 1, Phase.PENDING: 2}


def _summary(body: Body) -> Body:
    """As JSON, for the page."""
    job = Job(body)
    shown = {name: body["status"].get(name) for name in ("runner", "startTime", "completionTime", "hosts", "slices")}
    message = (job.status.message or "no operator has seen it yet")[:300]
    labels = (f"{name}={value}" for name, value in job.metadata.labels.items())
    words = job.namespace, job.name, message, body["spec"]["playbook"].get("path", ""), *labels
    return shown | {
        "namespace": job.namespace,
        "name": job.name,
        "created": body["metadata"]["creationTimestamp"],
        "priority": body["spec"]["priority"],
        "phase": job.status.phase or Phase.PENDING,
        "message": message,
        "words": " ".join((*words, *(job.status.failed_hosts or []))).lower(),
    }


class Mirror:
    def __init__(self, session: Session, scope: str | None, selector: str | None) -> None:
        self._kube, self._where, self._selector = session.kube, path(Job.plural, scope), selector
        self._jobs: dict[str, Body] = {}
        self._version = ""
        self.error: str | None = None

    async def load(self) -> None:
        jobs: dict[str, Body] = {}
        async for page in self._kube.pages(self._where, self._selector):
            jobs |= {job["metadata"]["uid"]: _summary(job) for job in page["items"]}
        self._jobs, self._version, self.error = jobs, page["metadata"]["resourceVersion"], None

    async def follow(self) -> None:
        while True:
            try:
                if self.error:
                    await self.load()
                query = {
                    "resourceVersion": self._version,
                    "labelSelector": self._selector,
                    "allowWatchBookmarks": "true",
                }
                async for event in self._kube.watch(self._where, query):
                    metadata = event["object"]["metadata"]
                    self._version = metadata["resourceVersion"]
                    if event["type"] == "DELETED":
                        self._jobs.pop(metadata["uid"], None)
                    elif event["type"] != "BOOKMARK":
                        self._jobs[metadata["uid"]] = _summary(event["object"])
            except ApiError as error:
                self.error = explain(error)
                await asyncio.sleep(RETRY_SECONDS)

    def view(self, search: str, phase: str, runner: str, queue_page: int, history_page: int) -> Body:
        words = search.lower().split()
        found = [
            job
            for job in self._jobs.values()
            if runner in ("", job["runner"]) and all(word in job["words"] for word in words)
        ]
        queue = [job for job in found if job["phase"] not in FINAL_PHASES]
        queue.sort(key=lambda job: (QUEUE_ORDER[job["phase"]], -job["priority"], job["created"]))
        history = [job for job in found if job["phase"] in FINAL_PHASES and phase in ("", job["phase"])]
        history.sort(key=lambda job: job["completionTime"] or "", reverse=True)
        counts = Counter(job["phase"] for job in found)
        return {"counts": counts, "queue": _page(queue, queue_page), "history": _page(history, history_page)}


def _page(jobs: list[Body], number: int) -> Body:
    number = min(max(number, 0), max(len(jobs) - 1, 0) // PAGE_ROWS)
    first = number * PAGE_ROWS
    return {"total": len(jobs), "page": number, "first": first, "rows": jobs[first : first + PAGE_ROWS]}
