"""Keeps node autoscalers from evicting the chart's RTE pods while they hold runs.

An autoscaler may give a pod only minutes, whatever its grace period.
"""

import time

from troupe_core import GROUP
from troupe_core.kube.client import ApiError, Body, path
from troupe_core.ledger.database import Record
from troupe_core.runtime.tasks import all_of
from troupe_operator.context import Operator

MARKS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
# Names the marks that the operator has added. The others are the pool's own, and stay as they are.
ADDED = f"{GROUP}/busy-marks"
RUNNER_LABEL = f"{GROUP}/runner"
# A short run would end within any drain, and so costs no write.
POLLS_BEFORE_MARKING = 5
Pod = tuple[str, str, str]
"""Its namespace, its runner and its name."""


def pod_of(member: Body) -> str:
    return str(member["id"].removeprefix("rte-").rpartition("-")[0])


def _change(annotations: Body, busy: bool) -> Body:
    if not busy:
        return dict.fromkeys([ADDED, *annotations[ADDED].split()]) if ADDED in annotations else {}
    missing = {key: value for key, value in MARKS.items() if key not in annotations}
    return missing and missing | {ADDED: " ".join([*annotations.get(ADDED, "").split(), *missing])}


class BusyPods:
    def __init__(self, op: Operator) -> None:
        self._op = op
        self._busy_since: dict[Pod, float] = {}
        self._marked: dict[Pod, bool] = {}
        """A pod that is not here may bear an earlier leader's marks."""

    def _runs_by_pod(self, rows: list[Record]) -> dict[Pod, int]:
        runs: dict[Pod, int] = {}
        for row in rows:
            runner = self._op.runners.held.get(f"{row.namespace}/{row.name}")
            if runner and RUNNER_LABEL in runner["metadata"].get("labels", {}):
                for member in row.members:
                    pod = row.namespace, row.name, pod_of(member)
                    runs[pod] = runs.get(pod, 0) + member["running"]
        return runs

    async def mark_all(self, rows: list[Record]) -> None:
        if not self._op.leading:
            self._busy_since, self._marked = {}, {}
            return
        runs, now = self._runs_by_pod(rows), time.monotonic()
        self._busy_since = {pod: self._busy_since.get(pod, now) for pod, count in runs.items() if count}
        delay = POLLS_BEFORE_MARKING * self._op.settings.poll_seconds
        self._marked = {pod: marked for pod, marked in self._marked.items() if marked or pod in runs}

        async def follow(pod: Pod) -> None:
            busy = pod in self._busy_since
            is_due = not busy or now - self._busy_since[pod] >= delay
            if is_due and self._marked.get(pod) != busy and await self._mark(*pod, busy):
                self._marked[pod] = busy

        await all_of(*map(follow, runs.keys() | self._marked.keys()))

    async def _mark(self, namespace: str, runner: str, name: str, busy: bool) -> bool:
        """False if the pod changed meanwhile."""
        try:
            pod = await self._op.kube.get(path("pods", namespace, name))
            # A replica chooses its own id, which may be the name of any pod.
            if not pod or pod["metadata"].get("labels", {}).get(RUNNER_LABEL) != runner:
                return True
            change = _change(pod["metadata"].get("annotations", {}), busy)
            return not change or bool(await self._op.kube.patch(pod, {"metadata": {"annotations": change}}))
        except ApiError as error:
            if error.status != 403:  # The chart's markBusyPods is off.
                raise
            return True
