"""Gives out the ids of jobs, and ties each id to its Launch by the Launch's name.

The next free id is an annotation on the console's ConfigMap, so all replicas share it and a restore of the database
does not touch it. If the ConfigMap is lost, ids still rise: none is lower than the seconds since 2026, or than the id
of a Launch that exists.

A workflow job's id is a multiple of `BLOCK`, and the ids after it belong to its steps. So an id alone says which Launch
to look for, and nothing else has to be stored. The admission policy reserves those names for the console. The id after
a plain job's is that of the approval which continues its rollout.
"""

import asyncio
import re
import time
from datetime import UTC, datetime

from troupe_core.api.awx import AWX_GROUP
from troupe_core.api.common import INT32
from troupe_core.api.resource import Body
from troupe_core.kube.client import Kube, path
from troupe_web.console.awx_api.errors import RefusalError

NEXT_ID_ANNOTATION = f"{AWX_GROUP}/next-job-id"
# This is a workflow's own id and one for each entry of its `status.steps`. Stored ids depend on this number.
BLOCK = 128
EPOCH = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
LAUNCH_NAME = re.compile(r"awx\.([1-9][0-9]{0,9})")
MAX_TRIES = 20


def launch_name(job_id: int) -> str:
    return f"awx.{job_id}"


def id_in_name(name: str) -> int | None:
    return int(found[1]) if (found := LAUNCH_NAME.fullmatch(name)) else None


def is_workflow_id(job_id: int) -> bool:
    return job_id % BLOCK == 0


def possible_launch_names(job_id: int) -> list[str]:
    """Returns the name of the Launch if the id is its own, and of the Launch if the id is that of a step."""
    return [*dict.fromkeys(map(launch_name, (job_id, job_id - job_id % BLOCK)))]


def id_after(job_id: int) -> int:
    """Returns the first id that belongs neither to this Launch nor to its steps."""
    return job_id + (BLOCK if is_workflow_id(job_id) else 2)


class JobIds:
    """Reserves ids. A write succeeds only if nobody else has written since, so no two replicas get the same."""

    def __init__(self, kube: Kube, config_map: str) -> None:
        self._kube, self._path = kube, path("configmaps", kube.namespace, config_map)
        self._seen: Body | None = None
        self._lock = asyncio.Lock()

    async def reserve(self, *, at_least: int, is_workflow: bool) -> int:
        async with self._lock:
            for _ in range(MAX_TRIES):
                seen = self._seen or await self._kube.call("GET", self._path)
                stored = id_in_name(f"awx.{seen['metadata'].get('annotations', {}).get(NEXT_ID_ANNOTATION)}")
                free = max(stored or 1, at_least, int(time.time() - EPOCH))
                job_id = free + (-free % BLOCK if is_workflow else is_workflow_id(free))
                if (following := id_after(job_id)) > INT32:
                    raise RefusalError(507, "all job ids below 2^31 have been used")
                change = {"metadata": {"annotations": {NEXT_ID_ANNOTATION: str(following)}}}
                self._seen = await self._kube.patch(seen, change)
                if self._seen:
                    return job_id
        raise RefusalError(503, "too many launches arrive at once, and nothing was launched; try again")
