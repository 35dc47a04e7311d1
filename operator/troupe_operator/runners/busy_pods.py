"""Keeps node autoscalers from evicting the chart's RTE pods while they hold runs.

An autoscaler may give a pod only minutes, whatever its grace period.
"""

import time

from troupe_core import GROUP
from troupe_core.api.resource import Body
from troupe_core.api.runner import Member, Runner
from troupe_core.database.rows import Pool
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.runtime.tasks import all_of
from troupe_operator.control.health import OperatorHealth
from troupe_operator.control.store import Store

MARKS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
# Names the marks that the operator has added. The others are the pool's own, and stay as they are.
ADDED = f"{GROUP}/busy-marks"
RUNNER_LABEL = f"{GROUP}/runner"
# A short run would end within any drain, and so costs no write.
POLLS_BEFORE_MARKING = 5
Pod = tuple[str, str, str]
"""Its namespace, its runner and its name."""


def pod_of(member: Member) -> str:
    return member.id.removeprefix("rte-").rpartition("-")[0]


def _change(annotations: Body, busy: bool) -> Body:
    if not busy:
        return dict.fromkeys([ADDED, *annotations[ADDED].split()]) if ADDED in annotations else {}
    missing = {key: value for key, value in MARKS.items() if key not in annotations}
    return missing and missing | {ADDED: " ".join([*annotations.get(ADDED, "").split(), *missing])}


class BusyPods:
    def __init__(self, kube: Kube, store: Store[Runner], health: OperatorHealth, poll_seconds: float) -> None:
        self._kube, self._store, self._health = kube, store, health
        self._delay = POLLS_BEFORE_MARKING * poll_seconds
        self._busy_since: dict[Pod, float] = {}
        self._marked: dict[Pod, bool] = {}
        """A pod that is not here may bear an earlier leader's marks."""

    def _runs_by_pod(self, pools: list[Pool]) -> dict[Pod, int]:
        runs: dict[Pod, int] = {}
        for pool in pools:
            runner = self._store.held.get(pool.key)
            if runner and RUNNER_LABEL in runner.metadata.labels:
                for member in pool.members:
                    pod = pool.namespace, pool.name, pod_of(member)
                    runs[pod] = runs.get(pod, 0) + member.running
        return runs

    async def mark_all(self, pools: list[Pool]) -> None:
        if not self._health.leading:
            self._busy_since, self._marked = {}, {}
            return
        runs, now = self._runs_by_pod(pools), time.monotonic()
        self._busy_since = {pod: self._busy_since.get(pod, now) for pod, count in runs.items() if count}
        self._marked = {pod: marked for pod, marked in self._marked.items() if marked or pod in runs}

        async def follow(pod: Pod) -> None:
            busy = pod in self._busy_since
            is_due = not busy or now - self._busy_since[pod] >= self._delay
            if is_due and self._marked.get(pod) != busy and await self._mark(*pod, busy):
                self._marked[pod] = busy

        await all_of(*map(follow, runs.keys() | self._marked.keys()))

    async def _mark(self, namespace: str, runner: str, name: str, busy: bool) -> bool:
        """False if the pod changed meanwhile."""
        try:
            pod = await self._kube.get(path("pods", namespace, name))
            # A replica chooses its own id, which may be the name of any pod.
            if not pod or pod["metadata"].get("labels", {}).get(RUNNER_LABEL) != runner:
                return True
            change = _change(pod["metadata"].get("annotations", {}), busy)
            return not change or bool(await self._kube.patch(pod, {"metadata": {"annotations": change}}))
        except ApiError as error:
            if error.status != 403:  # The chart's markBusyPods is off.
                raise
            return True
