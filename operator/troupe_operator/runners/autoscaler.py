"""Scales a pool's Deployment with its queue."""

import math
import time

from troupe_core.api.runner import Autoscaling
from troupe_core.kube.client import ApiError, Body, path
from troupe_core.ledger import runners
from troupe_core.ledger.database import Record
from troupe_core.runtime.tasks import all_of
from troupe_operator.context import Operator
from troupe_operator.control.conditions import post_event
from troupe_operator.runners.busy_pods import pod_of

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class Autoscaler:
    def __init__(self, op: Operator) -> None:
        self._op = op
        self._last_needed: dict[int, dict[int, float]] = {}
        """For each runner, when each number of replicas was last needed."""

    async def scale_all(self, rows: list[Record]) -> None:
        if not self._op.leading:
            self._last_needed.clear()
            return
        await all_of(*map(self._scale_if_asked, rows))

    async def _scale_if_asked(self, row: Record) -> None:
        runner = self._op.runners.held.get(f"{row.namespace}/{row.name}")
        if runner and "autoscaling" in runner["spec"]:
            try:
                await self._scale(runner, row, Autoscaling.model_validate(runner["spec"]["autoscaling"]))
            except ApiError as error:
                await post_event(self._op.kube, runner, "ScaleFailed", str(error), warning=True, name="scale")

    async def _needed(self, row: Record) -> int:
        # A draining replica finishes its own runs.
        runs = row.queued + sum(member["running"] for member in row.members if not member["draining"])
        shape = await runners.replica_shape(self._op.db, row.id) if runs else None
        if shape is None:
            return min(runs, 1)
        return int(max(math.ceil(runs / (shape.max_jobs or runs)), math.ceil(shape.memory_wanted / shape.memory)))

    async def _scale(self, runner: Body, row: Record, limits: Autoscaling) -> None:
        kube = self._op.kube
        where = path("deployments", row.namespace, limits.deployment_ref.name, "scale")
        current = (await kube.call("GET", where))["spec"].get("replicas", 0)
        now = time.monotonic()
        # A new leader does not know how long replicas have been spare, so it starts the clock afresh.
        history = self._last_needed.setdefault(row.id, {current: now})
        history[await self._needed(row)] = now
        needed = max(count for count, when in history.items() if now - when <= limits.scale_down_seconds)
        wanted = min(max(needed, limits.min_replicas), limits.max_replicas)
        if wanted == current:
            return
        if wanted < current:
            await self._protect_busy_pods(row)
        await kube.call("PATCH", where, {"spec": {"replicas": wanted}})
        await post_event(kube, runner, "Scaled", f"from {current} to {wanted} replicas", warning=False)

    async def _protect_busy_pods(self, row: Record) -> None:
        for member in row.members:
            cost = {"metadata": {"annotations": {DELETION_COST: str(member["running"])}}}
            try:
                await self._op.kube.call("PATCH", path("pods", row.namespace, pod_of(member)), cost)
            except ApiError as error:
                if error.status not in (403, 404):  # Unmarked, a busy pod may be chosen; it still drains.
                    raise
