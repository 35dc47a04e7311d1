"""Runner resources into the ledger, and the state of each pool back into their status."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from troupe_core import API_VERSION, GROUP
from troupe_core.api.runner import RunnerSpec
from troupe_core.kube.client import Body
from troupe_core.ledger import runners
from troupe_core.ledger.database import Record
from troupe_core.runtime.tasks import all_of
from troupe_operator.context import ANY_RUNNER, Operator
from troupe_operator.control.conditions import conditions, without_none
from troupe_operator.control.store import NotUsableError, data_of, key_of, read_secret, timestamp

REGISTERED_LABEL = f"{GROUP}/self-registered"
FINGERPRINT_ANNOTATION = f"{GROUP}/fingerprint"
PROOF_ANNOTATION = f"{GROUP}/join-proof"
# Secrets may not be watched, so a changed token is found by reading it again.
RECHECK_SECONDS = 30
RETRY_SECONDS = 2
MAX_MEMBERS_SHOWN = 200
Problem = tuple[str, str]
"""A reason and its message."""


@dataclass(frozen=True)
class Declared:
    uid: str
    generation: int
    problem: Problem | None


class Runners:
    def __init__(self, op: Operator) -> None:
        self._op = op
        self._declared: dict[str, Declared] = {}
        self._routes: object = None

    async def declare(self, key: str) -> None:
        op = self._op
        runner = await op.runners.get(key)
        row = await runners.by_name(op.db, *key.split("/"))
        if runner is None:
            self._declared.pop(key, None)
            if row and row.uid:
                await runners.remove(op.db, row.id)
            return
        metadata = runner["metadata"]
        if self._is_registered(runner) and row and row.gone:
            await op.kube.delete(runner)
            await op.runners.read(key)
            return
        problem = await self._record(runner)
        declared = Declared(metadata["uid"], metadata["generation"], problem)
        op.to_declare.add_after(key, RETRY_SECONDS if problem else RECHECK_SECONDS)
        # Each look covers all runners, so one for every recheck would grow with the square of their number.
        if declared != self._declared.get(key):
            self._declared[key] = declared
            op.runners_changed.set()

    async def _record(self, runner: Body) -> Problem | None:
        op, metadata = self._op, runner["metadata"]
        spec = RunnerSpec.model_validate(runner["spec"])
        # Anyone can copy a fingerprint, so it stands for the token only where an RTE must then show that token.
        may_have_joined = spec.mode == "Outbound" and not spec.token_secret_ref
        notes = metadata.get("annotations", {}) if may_have_joined else {}
        joined = notes.get(FINGERPRINT_ANNOTATION) and runners.Joined(
            notes[FINGERPRINT_ANNOTATION], notes.get(PROOF_ANNOTATION)
        )
        token = problem = None
        if not joined and not self._is_registered(runner):
            try:
                token = await self._token(metadata["namespace"], spec)
            except NotUsableError as missing:
                problem = missing.reason, str(missing)
        twin = await runners.declare(
            op.db, op.seal, metadata, spec, token=token, joined=joined or None, registered=self._is_registered(runner)
        )
        return ("Duplicate", f"the Runner {twin} has the same URL and token") if twin else problem

    async def _token(self, namespace: str, spec: RunnerSpec) -> str:
        if not (reference := spec.token_secret_ref):
            raise NotUsableError("TokenMissing", "spec.tokenSecretRef must name the Secret that holds RTE_TOKEN")
        secret = data_of(await read_secret(self._op.kube, namespace, reference.name, "runner"))
        token = secret.get(reference.key, b"").decode("utf-8-sig", errors="replace").strip()
        if len(token) < 16:
            message = f"the key '{reference.key}' of the Secret '{reference.name}' must hold 16 characters or more"
            raise NotUsableError("TokenMissing", message)
        return token

    async def publish(self, present: list[Record]) -> None:
        """Bring every Runner's status up to date."""
        op = self._op
        rows = {f"{row.namespace}/{row.name}": row for row in present}
        routes = {(row.id, row.generation, row.is_default, row.fingerprint) for row in rows.values()}
        if routes != self._routes:
            self._routes = routes
            op.wake_waiters(ANY_RUNNER)
        for row in present:
            if row.approved:  # Anyone may ask to join, under any name.
                op.metrics.expect(row.namespace, row.name)
        op.metrics.forget_runners_but({row.name for row in present}, time.monotonic())
        await all_of(
            *(self._show(row) for row in present if row.registered and row.uid is None),
            *(self._publish(runner, rows.get(key)) for key, runner in op.runners.held.items()),
        )

    async def _publish(self, runner: Body, row: Record | None) -> None:
        op, declared = self._op, self._declared.get(key_of(runner))
        if not declared or (declared.uid, declared.generation) != _revision(runner):
            return
        if row is None and not declared.problem:
            op.to_declare.add(key_of(runner))
        elif row and row.registered and _holds_other_default(row, runner):
            await op.kube.patch(runner, {"spec": {"default": row.is_default}})
        elif (status := _status(runner, row, declared.problem)) != runner["status"]:
            await op.runners.written(runner, await op.kube.set_status(runner, status))

    async def _show(self, row: Record) -> None:
        """Give a self-registered runner its resource."""
        runner = {
            "apiVersion": API_VERSION,
            "kind": "Runner",
            "metadata": {"namespace": row.namespace, "name": row.name, "labels": {REGISTERED_LABEL: "true"}},
            "spec": {"url": row.url, "default": row.is_default},
        }
        if key_of(runner) in self._op.runners.held or await self._op.kube.create(runner):
            self._op.to_declare.add(key_of(runner))

    def _is_registered(self, runner: Body) -> bool:
        """Anyone can set the label, and RTEs register only in the operator's namespace."""
        metadata = runner["metadata"]
        is_labelled = REGISTERED_LABEL in metadata.get("labels", {}) and metadata["namespace"] == self._op.home
        return is_labelled and "tokenSecretRef" not in runner["spec"]


def _revision(runner: Body) -> tuple[str, int]:
    return runner["metadata"]["uid"], runner["metadata"]["generation"]


def _holds_other_default(row: Record, runner: Body) -> bool:
    return (str(row.uid), row.generation) == _revision(runner) and row.is_default != runner["spec"]["default"]


def _state(row: Record | None, problem: Problem | None) -> tuple[dict[str, bool], str, str]:
    """kstatus takes `Ready: False` for unfinished, so a pool that is merely empty has no Ready condition."""
    if problem or row is None:
        assert problem
        waiting = problem[0] != "Duplicate"
        return {"Ready": False, "Reconciling": waiting, "Stalled": not waiting}, *problem
    settled = {"Reconciling": False}
    if not row.approved:
        return (
            settled,
            "NotApproved",
            f"if the RTE printed this fingerprint, run: troupe approve -n {row.namespace} {row.name}",
        )
    if row.mode != "Database" and row.trouble:
        return settled, "Disconnected", row.trouble
    if not row.ready_replicas:
        return settled, "NoReplicas", "no replica is taking runs"
    if row.suspended:
        return settled | {"Ready": True}, "Suspended", "it takes no new runs"
    return settled | {"Ready": True}, "Ready", "replicas are taking runs"


def _status(runner: Body, row: Record | None, problem: Problem | None) -> Body:
    status = {
        "observedGeneration": runner["metadata"]["generation"],
        "conditions": conditions(runner, *_state(row, problem), datetime.now(UTC)),
    }
    if row is None:
        return status
    members = [
        member | {"heartbeatTime": timestamp(datetime.fromisoformat(member["heartbeatTime"]))}
        for member in row.members[:MAX_MEMBERS_SHOWN]
    ]
    pool = {"readyReplicas": row.ready_replicas, "slots": None if row.unlimited else row.slots, "running": row.running}
    return status | without_none(pool | {"queued": row.queued, "fingerprint": row.fingerprint, "members": members})
