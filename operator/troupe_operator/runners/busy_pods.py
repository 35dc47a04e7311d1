"""Annotates the chart's RTE pods while they run playbooks, so that node autoscalers do not evict them.

A node autoscaler may give a pod only minutes to stop, whatever its grace period, and that would cut a long playbook
off. The annotations are called marks here. They are removed when the pod is idle, so that its node can go.
"""

import time
from typing import NamedTuple

from troupe_core import GROUP
from troupe_core.api.resource import Body
from troupe_core.api.runner import ReplicaStatus, Runner
from troupe_core.database.rows import Pool
from troupe_core.kube.client import ApiError, path
from troupe_core.runtime.tasks import gather_all
from troupe_operator.control.context import Component, Context

MARKS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
# This annotation lists the marks that the operator has added. Any that the pod had of its own are left alone.
ADDED_MARKS = f"{GROUP}/busy-marks"
RUNNER_LABEL = f"{GROUP}/runner"
# A pod is marked only after it has been busy for this many polls. A shorter run ends within any grace period, so it
# is not worth an API write.
POLLS_BEFORE_MARKING = 5


class Pod(NamedTuple):
    namespace: str
    runner: str
    name: str


def pod_of(member: ReplicaStatus) -> str:
    """Returns the name of a replica's pod. A replica's id is `rte-HOSTNAME-PORT`."""
    return member.id.removeprefix("rte-").rpartition("-")[0]


def _annotation_patch(annotations: Body, busy: bool) -> Body:
    """Returns the merge patch that adds or removes the marks. The patch is empty if nothing has to change."""
    if not busy:
        return dict.fromkeys([ADDED_MARKS, *annotations[ADDED_MARKS].split()]) if ADDED_MARKS in annotations else {}
    missing = {key: value for key, value in MARKS.items() if key not in annotations}
    return missing and missing | {ADDED_MARKS: " ".join([*annotations.get(ADDED_MARKS, "").split(), *missing])}


class BusyPods(Component):
    """Keeps each pod's marks in step with its runs. Only the leading operator does this."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._delay = POLLS_BEFORE_MARKING * context.poll_seconds
        self._busy_since: dict[Pod, float] = {}
        self._marked: dict[Pod, bool] = {}
        """Whether each pod is marked. An unlisted pod must be checked, since an earlier leader may have marked it."""

    def _runs_by_pod(self, pools: list[Pool]) -> dict[Pod, int]:
        runs: dict[Pod, int] = {}
        for pool in pools:
            runner = self.stores[Runner].cached.get(pool.key)
            if runner and RUNNER_LABEL in runner.metadata.labels:
                for member in pool.members:
                    pod = Pod(pool.namespace, pool.name, pod_of(member))
                    runs[pod] = runs.get(pod, 0) + member.running
        return runs

    async def mark_all(self, pools: list[Pool]) -> None:
        if not self.health.leading:
            self._busy_since, self._marked = {}, {}
            return
        runs, now = self._runs_by_pod(pools), time.monotonic()
        self._busy_since = {pod: self._busy_since.get(pod, now) for pod, count in runs.items() if count}
        self._marked = {pod: marked for pod, marked in self._marked.items() if marked or pod in runs}

        async def update_marks(pod: Pod) -> None:
            busy = pod in self._busy_since
            is_due = not busy or now - self._busy_since[pod] >= self._delay
            if is_due and self._marked.get(pod) != busy and await self._set_marks(pod, busy):
                self._marked[pod] = busy

        await gather_all(*map(update_marks, runs.keys() | self._marked.keys()))

    async def _set_marks(self, pod: Pod, busy: bool) -> bool:
        """Returns False if the pod changed during the call, which must then be repeated."""
        try:
            body = await self.kube.get(path("pods", pod.namespace, pod.name))
            # A replica chooses its own id, and could name any pod. So only a pod with its runner's label is changed.
            if not body or body["metadata"].get("labels", {}).get(RUNNER_LABEL) != pod.runner:
                return True
            patch = _annotation_patch(body["metadata"].get("annotations", {}), busy)
            return not patch or bool(await self.kube.patch(body, {"metadata": {"annotations": patch}}))
        except ApiError as error:
            if error.status != 403:  # With the chart's markBusyPods off, the operator has no right to pods.
                raise
            return True
