"""Records each Runner resource in the database, and writes the state of its pool of replicas into its status.

An RTE (the program that runs Ansible) that reaches the database can also register a runner there by itself. For such a
self-registered runner, this controller creates the Runner resource, and deletes it when the runner expires.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from troupe_core import API_VERSION, GROUP
from troupe_core.api.runner import Runner
from troupe_core.api.states import Reason
from troupe_core.database import runners
from troupe_core.database.rows import Pool
from troupe_core.runtime.errors import NotUsableError
from troupe_core.runtime.tasks import gather_all
from troupe_operator.control.context import Component, Context
from troupe_operator.control.references import read_token
from troupe_operator.control.store import Change
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.runners import engine_errors
from troupe_operator.runners.status import RunnerState, build_status, state_for_pool, state_for_problem

REGISTERED_LABEL = f"{GROUP}/self-registered"
# The operator may not watch Secrets, so it finds a changed token by reading the Secret this often.
RECHECK_SECONDS = 30
RETRY_SECONDS = 2


@dataclass(frozen=True)
class Declared:
    """The version of a Runner that was last reconciled, and what keeps it from being used, if anything."""

    uid: str
    generation: int
    problem: RunnerState | None


class RunnerController(Component):
    def __init__(
        self, context: Context, on_routes_changed: Callable[[], None], on_pools_changed: Callable[[], None]
    ) -> None:
        super().__init__(context)
        self._store = self.stores[Runner]
        self._on_routes_changed, self._on_pools_changed = on_routes_changed, on_pools_changed
        self._declared: dict[str, Declared] = {}
        self._routes: object = None
        self.to_declare = WorkQueue(self.declare, workers=2)
        self._store.listeners.append(self._on_change)

    async def run(self) -> None:
        await self.to_declare.run()

    def _on_change(self, change: Change[Runner]) -> None:
        if change.is_deletion or change.is_new_intent:
            self.to_declare.add(change.resource.key)

    async def declare(self, key: str) -> float | None:
        """Makes the database's row match the Runner, and returns the seconds after which to do so again."""
        runner = await self._store.get(key)
        pool = await runners.find_by_name(self.db, *key.split("/"))
        if runner is None:
            self._declared.pop(key, None)
            if pool and pool.uid:
                await runners.remove(self.db, pool.id)
            return None
        if self._is_self_registered(runner) and pool and pool.gone:
            await self._store.delete(runner)
            await self._store.read(key)
            return None
        declared = Declared(runner.uid, runner.metadata.generation, await self._record(runner))
        # The callback reconciles all pools. Calling it at every Runner's recheck would take quadratic time.
        if declared != self._declared.get(key):
            self._declared[key] = declared
            self._on_pools_changed()
        return RETRY_SECONDS if declared.problem else RECHECK_SECONDS

    def _is_self_registered(self, runner: Runner) -> bool:
        """The label alone proves nothing, since any user can set it. RTEs register only in the operator's namespace."""
        is_labelled = REGISTERED_LABEL in runner.metadata.labels and runner.namespace == self.scope.home
        return is_labelled and not runner.spec.token_secret_ref

    async def _record(self, runner: Runner) -> RunnerState | None:
        """Writes the Runner's row if its spec is valid. Returns the state to show if the Runner cannot be used."""
        if runner.spec_error:
            return state_for_problem(Reason.INVALID_SPEC, runner.spec_error)
        token, problem, registered = None, None, self._is_self_registered(runner)
        if not (runner.has_joined or registered):
            try:
                token = await self._read_token(runner)
            except NotUsableError as missing:
                problem = state_for_problem(missing.reason, str(missing))
        duplicate = await runners.declare(self.db, self.cipher, runner, token=token, registered=registered)
        if duplicate:
            return state_for_problem(Reason.DUPLICATE, f"the Runner {duplicate} has the same URL and token")
        return problem

    async def _read_token(self, runner: Runner) -> str:
        if not (reference := runner.spec.token_secret_ref):
            raise NotUsableError(Reason.TOKEN_MISSING, "spec.tokenSecretRef must name the Secret that holds RTE_TOKEN")
        return await read_token(self.kube, runner.namespace, reference.name, "runner", reference.key)

    async def update_statuses(self, pools: list[Pool]) -> None:
        """Updates every Runner's status, and calls `on_routes_changed` if a waiting Job may now find its runner."""
        routes = {(pool.id, pool.generation, pool.is_default, pool.fingerprint) for pool in pools}
        if routes != self._routes:
            self._routes = routes
            self._on_routes_changed()
        for pool in pools:
            if pool.approved:  # Anyone may ask to join under any name, and must not add series that way.
                self.metrics.init_runner_series(pool.namespace, pool.name)
        self.metrics.remove_stale_runner_series({pool.name for pool in pools}, time.monotonic())
        by_key = {pool.key: pool for pool in pools}
        await gather_all(
            engine_errors.record(self.db, pools if self.health.leading else []),
            *(self._create_resource(pool) for pool in pools if pool.registered and pool.uid is None),
            *(self._update_status(runner, by_key.get(key)) for key, runner in self._store.cached.items()),
        )

    async def _update_status(self, runner: Runner, pool: Pool | None) -> None:
        declared, revision = self._declared.get(runner.key), (runner.uid, runner.metadata.generation)
        if not declared or (declared.uid, declared.generation) != revision:
            return
        is_recorded = pool and (str(pool.uid), pool.generation) == revision
        if pool and pool.registered and is_recorded and pool.is_default != runner.spec.default:
            # The database decides which self-registered runner is the default, so the spec follows the row.
            await self._store.patch(runner, {"spec": {"default": pool.is_default}})
        elif declared.problem:
            await self._store.set_status(runner, build_status(runner, pool, declared.problem))
        elif pool:
            await self._store.set_status(runner, build_status(runner, pool, state_for_pool(runner, pool)))
        else:
            self.to_declare.add(runner.key)

    async def _create_resource(self, pool: Pool) -> None:
        """Creates the Runner resource for a runner that an RTE has registered in the database."""
        body = {
            "apiVersion": API_VERSION,
            "kind": Runner.kind,
            "metadata": {"namespace": pool.namespace, "name": pool.name, "labels": {REGISTERED_LABEL: "true"}},
            "spec": {"url": pool.url, "default": pool.is_default},
        }
        if pool.key in self._store.cached or await self.kube.create(body):
            self.to_declare.add(pool.key)
