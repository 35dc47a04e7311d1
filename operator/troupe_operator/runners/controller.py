"""Runner resources into the ledger, and the state of each pool back into their status."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from troupe_core import API_VERSION, GROUP
from troupe_core.api.runner import Runner
from troupe_core.api.states import Reason
from troupe_core.database import runners
from troupe_core.database.connection import Database
from troupe_core.database.rows import Pool
from troupe_core.kube.client import Kube
from troupe_core.runtime.errors import NotUsableError
from troupe_core.runtime.tasks import all_of
from troupe_core.security.encryption import Cipher
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.references import read_token
from troupe_operator.control.store import Change, Store
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.runners import status
from troupe_operator.runners.status import Problem

REGISTERED_LABEL = f"{GROUP}/self-registered"
# Secrets may not be watched, so a changed token is found by reading it again.
RECHECK_SECONDS = 30
RETRY_SECONDS = 2


@dataclass(frozen=True)
class Declared:
    uid: str
    generation: int
    problem: Problem | None


class RunnerController:
    def __init__(
        self,
        db: Database,
        cipher: Cipher,
        kube: Kube,
        store: Store[Runner],
        metrics: Metrics,
        home: str,
        on_routes_changed: Callable[[], None],
        on_pools_changed: Callable[[], None],
    ) -> None:
        self._db, self._cipher, self._kube, self._store, self._metrics = db, cipher, kube, store, metrics
        self._home, self._on_routes_changed, self._on_pools_changed = home, on_routes_changed, on_pools_changed
        self._declared: dict[str, Declared] = {}
        self._routes: object = None
        self.to_declare = WorkQueue(self.declare, workers=2)
        store.listeners.append(self._on_change)

    async def run(self) -> None:
        await self.to_declare.run()

    def _on_change(self, change: Change[Runner]) -> None:
        if change.is_deletion or change.is_new_intent:
            self.to_declare.add(change.resource.key)

    async def declare(self, key: str) -> float | None:
        runner = await self._store.get(key)
        pool = await runners.by_name(self._db, *key.split("/"))
        if runner is None:
            self._declared.pop(key, None)
            if pool and pool.uid:
                await runners.remove(self._db, pool.id)
            return None
        if self._is_registered(runner) and pool and pool.gone:
            await self._store.delete(runner)
            await self._store.read(key)
            return None
        declared = Declared(runner.uid, runner.metadata.generation, await self._record(runner))
        # Each look covers all pools, so one for every recheck would grow with the square of their number.
        if declared != self._declared.get(key):
            self._declared[key] = declared
            self._on_pools_changed()
        return RETRY_SECONDS if declared.problem else RECHECK_SECONDS

    def _is_registered(self, runner: Runner) -> bool:
        """Anyone can set the label, and RTEs register only in the operator's namespace."""
        is_labelled = REGISTERED_LABEL in runner.metadata.labels and runner.namespace == self._home
        return is_labelled and not runner.spec.token_secret_ref

    async def _record(self, runner: Runner) -> Problem | None:
        if runner.spec_error:
            return Reason.INVALID_SPEC, runner.spec_error
        token, problem, registered = None, None, self._is_registered(runner)
        if not (runner.has_joined or registered):
            try:
                token = await self._token(runner)
            except NotUsableError as missing:
                problem = missing.reason, str(missing)
        twin = await runners.declare(self._db, self._cipher, runner, token=token, registered=registered)
        return (Reason.DUPLICATE, f"the Runner {twin} has the same URL and token") if twin else problem

    async def _token(self, runner: Runner) -> str:
        if not (reference := runner.spec.token_secret_ref):
            raise NotUsableError(Reason.TOKEN_MISSING, "spec.tokenSecretRef must name the Secret that holds RTE_TOKEN")
        return await read_token(self._kube, runner.namespace, reference.name, "runner", reference.key)

    async def update_statuses(self, pools: list[Pool]) -> None:
        """Bring every Runner's status up to date."""
        routes = {(pool.id, pool.generation, pool.is_default, pool.fingerprint) for pool in pools}
        if routes != self._routes:
            self._routes = routes
            self._on_routes_changed()
        for pool in pools:
            if pool.approved:  # Anyone may ask to join, under any name.
                self._metrics.expect(pool.namespace, pool.name)
        self._metrics.forget_runners_but({pool.name for pool in pools}, time.monotonic())
        by_key = {pool.key: pool for pool in pools}
        await all_of(
            *(self._create_resource(pool) for pool in pools if pool.registered and pool.uid is None),
            *(self._publish(runner, by_key.get(key)) for key, runner in self._store.held.items()),
        )

    async def _publish(self, runner: Runner, pool: Pool | None) -> None:
        declared, revision = self._declared.get(runner.key), (runner.uid, runner.metadata.generation)
        if not declared or (declared.uid, declared.generation) != revision:
            return
        is_recorded = pool and (str(pool.uid), pool.generation) == revision
        if pool and pool.registered and is_recorded and pool.is_default != runner.spec.default:
            await self._store.patch(runner, {"spec": {"default": pool.is_default}})
        elif declared.problem:
            await self._store.set_status(runner, status.derive(runner, pool, status.of_problem(declared.problem)))
        elif pool:
            await self._store.set_status(runner, status.derive(runner, pool, status.of_pool(pool)))
        else:
            self.to_declare.add(runner.key)

    async def _create_resource(self, pool: Pool) -> None:
        """For a runner that has registered itself."""
        body = {
            "apiVersion": API_VERSION,
            "kind": Runner.kind,
            "metadata": {"namespace": pool.namespace, "name": pool.name, "labels": {REGISTERED_LABEL: "true"}},
            "spec": {"url": pool.url, "default": pool.is_default},
        }
        if pool.key in self._store.held or await self._kube.create(body):
            self.to_declare.add(pool.key)
