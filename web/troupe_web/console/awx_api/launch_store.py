"""Finds the Launch that a job's id stands for: in memory, in the API server, or in the archive.

Everything here is read with the console's own account. `call.py` checks who may see it.
"""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from troupe_core.api.awx import AWX_GROUP
from troupe_core.api.common import INT32
from troupe_core.api.launch import Launch
from troupe_core.api.launch_steps import StepStatus
from troupe_core.api.states import Phase
from troupe_core.client import archive, logs
from troupe_core.client.launches import HELD_REASONS
from troupe_core.client.session import Session
from troupe_web.console.awx_api import job_ids
from troupe_web.console.awx_api.mirror_set import MirrorSet
from troupe_web.console.awx_api.models import Status, format_time
from troupe_web.ttl_cache import TtlCache

# The Launches that the API creates have this label, so that it need not watch the others.
API_LABELS = {f"{AWX_GROUP}/job": "true"}
ARCHIVE_CACHE_SECONDS = 2
STATUSES: dict[str | None, Status] = {
    Phase.RUNNING: "running",
    Phase.SUCCEEDED: "successful",
    Phase.FAILED: "failed",
    Phase.ABORTED: "canceled",
    Phase.ABANDONED: "error",
}


@dataclass(frozen=True)
class ApiLaunch:
    """A Launch that was made through the API."""

    launch: Launch
    is_deleted: bool = False
    is_stopping: bool = False
    """Whether the Launch was deleted and a Job of it still runs. The archive already shows it as aborted."""

    @cached_property
    def id(self) -> int:
        return job_ids.id_in_name(self.launch.name) or 0

    @property
    def is_workflow(self) -> bool:
        return job_ids.is_workflow_id(self.id)

    @property
    def template(self) -> str:
        return str(self.launch.body["spec"]["templateRef"]["name"])

    @property
    def has_ended(self) -> bool:
        return self.launch.is_final and not self.is_stopping

    @property
    def _is_held_at_start(self) -> bool:
        """Whether the Launch waits for a window or for its turn, and nothing of it has begun."""
        has_begun = any(step.approval or step.hosts or step.phase != "Pending" for step in self.steps.values())
        return self.launch.status.reason in HELD_REASONS and not has_begun

    @property
    def status(self) -> Status:
        if self.is_stopping:
            return "running"
        if self.is_workflow and self.launch.steps and not self.launch.is_final:
            # In AWX, a workflow job is running while it waits for an approval.
            return "pending" if self._is_held_at_start else "running"
        return STATUSES.get(self.launch.status.phase, "pending")

    @property
    def finished(self) -> str | None:
        ended = self.launch.status.completion_time or self.launch.metadata.creation_timestamp
        return format_time(ended) if self.has_ended else None

    @property
    def steps(self) -> dict[int, StepStatus]:
        """The steps by their ids. A step's job, approval and node all have that id.

        A nested workflow appears only through its steps, since a workflow job of its own would need a block of ids.
        """
        if self.is_workflow:
            return {number: step for number, step in enumerate(self.launch.steps, self.id + 1) if not step.workflow}
        own = (step for place, step in enumerate(self.launch.steps[:2]) if not place or step.pause_of)
        return dict(enumerate(own, self.id))

    def log_of(self, step_id: int) -> logs.StepLog | None:
        """Returns where the output of the step's Job is. A preview is no part of a job's output."""
        found = logs.step_logs(self.launch, step) if (step := self.steps.get(step_id)) else []
        return next((log for log in found if not log.is_preview), None)


class LaunchRow(NamedTuple):
    """What the mirror keeps of a Launch: the fields that lists select by, and the rest as JSON, which is smaller."""

    id: int
    namespace: str
    template: str
    by: str
    status: Status
    created: str
    finished: str | None
    text: str

    def parse(self) -> ApiLaunch:
        return ApiLaunch(Launch(json.loads(self.text)))


def _build_row(launch: Launch) -> LaunchRow:
    launch.body["metadata"].pop("managedFields", None)
    one, created = ApiLaunch(launch), format_time(launch.metadata.creation_timestamp)
    text = json.dumps(launch.body, separators=(",", ":"))
    return LaunchRow(one.id, launch.namespace, one.template, launch.spec.by, one.status, created, one.finished, text)


class LaunchStore:
    def __init__(self, console: Session, scopes: list[str | None]) -> None:
        self._console = console
        self._archived: TtlCache[ApiLaunch | None] = TtlCache(ARCHIVE_CACHE_SECONDS)
        selector = ",".join(map("=".join, API_LABELS.items()))
        self.mirrors = MirrorSet(console.kube, Launch, scopes, selector, _build_row)

    async def rows(self) -> list[LaunchRow]:
        """Returns the Launches that exist. One that only copies the label has no id, and is left out."""
        return [row for row in await self.mirrors.all() if row.id]

    async def read(self, namespace: str, names: list[str]) -> ApiLaunch | None:
        """Returns the current state of the first of these Launches that exists, or else that is in the archive."""
        for name in names:
            if launch := await self._console.kube.find(Launch, namespace, name):
                return ApiLaunch(launch)
        for name in names:
            if found := await self._archived.get((namespace, name), partial(self._read_archive, namespace, name)):
                return found
        return None

    async def _read_archive(self, namespace: str, name: str) -> ApiLaunch | None:
        console = self._console.in_namespace(namespace)
        if not (launch := await archive.find_archived(console, Launch, name)):
            return None
        found = ApiLaunch(launch, is_deleted=True)
        for step_id, step in found.steps.items():
            if step.phase == "Aborted" and (log := found.log_of(step_id)):
                page = await logs.event_page(console, await logs.authorize(console, log), {"after": INT32})
                if not page["final"]:
                    return ApiLaunch(launch, is_deleted=True, is_stopping=True)
        return found
