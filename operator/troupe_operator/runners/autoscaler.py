"""Scales the Deployment of a Runner that has `spec.autoscaling`, so that its replicas can hold all queued work.

A pool is a Runner's replicas, and a run is one attempt at a Job or at a part of it. A pool grows at once, and shrinks
only after the replicas have been spare for `scaleDownSeconds`.
"""

import math
import time

from troupe_core.api.runner import Autoscaling, Runner
from troupe_core.database import runners
from troupe_core.database.rows import Pool
from troupe_core.kube.client import ApiError, path
from troupe_core.runtime.tasks import gather_all
from troupe_operator.control.conditions import post_event
from troupe_operator.control.context import Component, Context
from troupe_operator.runners.busy_pods import pod_of

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class Autoscaler(Component):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._last_needed: dict[int, dict[int, float]] = {}
        """Maps a runner's id, and then a number of replicas, to the time at which that number was last needed."""

    async def scale_all(self, pools: list[Pool]) -> None:
        if not self.health.leading:
            self._last_needed.clear()
            return
        await gather_all(*map(self._scale_if_enabled, pools))

    async def _scale_if_enabled(self, pool: Pool) -> None:
        runner = self.stores[Runner].cached.get(pool.key)
        if runner and runner.spec.autoscaling:
            try:
                await self._scale(runner, pool, runner.spec.autoscaling)
            except ApiError as error:
                await post_event(self.kube, runner, "ScaleFailed", str(error), warning=True, name="scale")

    async def _replicas_needed(self, pool: Pool) -> int:
        """Returns how many replicas the runs need, by whichever is scarcest of slots, memory and disk."""
        # The runs of a draining replica do not count, because that replica finishes them itself.
        runs = pool.queued + sum(member.running for member in pool.members if not member.draining)
        shape = await runners.load_replica_capacity(self.db, pool.id) if runs else None
        if shape is None:
            # Either nothing is to run, or no replica has reported its size yet. One replica is enough to report it,
            # or to fetch sources for another runner.
            return int(bool(runs or pool.has_fetch_requests))
        replicas_by_limit = (
            runs / (shape.max_jobs or runs),
            shape.memory_wanted / shape.memory,
            shape.disk_wanted / (shape.disk or 1),
        )
        return math.ceil(max(replicas_by_limit))

    async def _scale(self, runner: Runner, pool: Pool, limits: Autoscaling) -> None:
        where = path("deployments", pool.namespace, limits.deployment_ref.name, "scale")
        current = (await self.kube.call("GET", where))["spec"].get("replicas", 0)
        now = time.monotonic()
        # A new leader does not know how long replicas have been spare, so it starts the clock afresh.
        history = self._last_needed.setdefault(pool.id, {current: now})
        history[await self._replicas_needed(pool)] = now
        needed = max(count for count, when in history.items() if now - when <= limits.scale_down_seconds)
        wanted = min(max(needed, limits.min_replicas), limits.max_replicas)
        if wanted == current:
            return
        if wanted < current:
            await self._protect_busy_pods(pool)
        await self.kube.call("PATCH", where, {"spec": {"replicas": wanted}})
        await post_event(self.kube, runner, "Scaled", f"from {current} to {wanted} replicas", warning=False)

    async def _protect_busy_pods(self, pool: Pool) -> None:
        """Sets each pod's deletion cost to its number of runs, so that Kubernetes removes idle pods first."""
        for member in pool.members:
            cost = {"metadata": {"annotations": {DELETION_COST: str(member.running)}}}
            try:
                await self.kube.call("PATCH", path("pods", pool.namespace, pod_of(member)), cost)
            except ApiError as error:
                # Without the annotation a busy pod may be removed, but it still gets time to finish its runs.
                if error.status not in (403, 404):
                    raise
