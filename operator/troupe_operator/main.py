"""The `troupe-operator` command. It creates the controllers, opens the ports, and runs the background loops.

The operator copies Jobs, Launches and Runners from Kubernetes into PostgreSQL, where the RTEs (the programs that run
Ansible) claim the work. It then copies the results back into each resource's status.
"""

import asyncio
import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from uuid import uuid4

from yarl import URL

from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.runner import Runner
from troupe_core.database import archives, runners
from troupe_core.database.connection import Database
from troupe_core.database.rows import JobRecord
from troupe_core.kube.client import Kube
from troupe_core.kube.kubeconfig import NoClusterError
from troupe_core.protocol import wire
from troupe_core.protocol.inputs import Inputs
from troupe_core.runtime import program
from troupe_core.runtime.errors import SettingError
from troupe_core.runtime.tasks import gather_all, in_background, repeat
from troupe_core.security.encryption import Cipher
from troupe_core.values.phrases import page_url
from troupe_operator.control import watches
from troupe_operator.control.context import Component, Context, LogService
from troupe_operator.control.health import OperatorHealth, Scope
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Stores
from troupe_operator.cronjobs.controller import CronJobController
from troupe_operator.histories.controller import HistoryController
from troupe_operator.histories.database_size import DatabaseSize
from troupe_operator.http import probes
from troupe_operator.http.history import HistoryReader
from troupe_operator.http.log_requests import LogRequests
from troupe_operator.http.logs import LogServer
from troupe_operator.jobs.controller import JobController
from troupe_operator.jobs.credentials import HeldCredentials
from troupe_operator.launches.controller import LaunchController
from troupe_operator.launches.step_inputs import StepInputs
from troupe_operator.maintenance import pruning, shutdown, startup
from troupe_operator.maintenance.due_jobs import DueJobs
from troupe_operator.maintenance.poller import Poller
from troupe_operator.maintenance.sweeper import Sweeper
from troupe_operator.notifiers.addresses import AddressFilter
from troupe_operator.notifiers.controller import NotifierController
from troupe_operator.runners import outages
from troupe_operator.runners.autoscaler import Autoscaler
from troupe_operator.runners.busy_pods import BusyPods
from troupe_operator.runners.controller import RunnerController
from troupe_operator.runners.offers import Offers
from troupe_operator.settings import OperatorSettings
from troupe_operator.sockets.dialler import InboundDialler
from troupe_operator.sockets.enrollment import Enrollment
from troupe_operator.sockets.hub import SocketHub
from troupe_operator.sources.controller import SourceController
from troupe_operator.templates.controller import TemplateController
from troupe_operator.webhooks.listener import WebhookListener
from troupe_operator.webhooks.tokens import WebhookTokens
from troupe_operator.windows.controller import WindowController


class Operator(Component):
    """Creates the operator's components, connects them with each other, and runs them."""

    def __init__(self, context: Context, settings: OperatorSettings, address_filter: AddressFilter) -> None:
        super().__init__(context)
        self.settings, self.id = settings, uuid4()
        self.sweep_now, self.pools_changed = asyncio.Event(), asyncio.Event()
        # Work that can be slow gets connection pools of its own, so that it cannot delay new Jobs, which use `db`.
        self.for_readers = self._with_own_connections(2)
        self.for_archiving = self._with_own_connections(3)
        for_sockets = self._with_own_connections(6)
        for_history = self._with_own_connections(2)
        for_messages = self._with_own_connections(2)

        # These talk to RTEs, and look after their pods.
        self.hub = SocketHub(for_sockets, settings.socket_lease_seconds, settings.socket_output_size)
        self.dialler = InboundDialler(context, self.hub, on_closed=self.pools_changed.set)
        self.enrollment = Enrollment(self.for_readers, self.hub, allow_joining=settings.allow_joining)
        self.offers = Offers(context, self.hub.offer, settings.offer_seconds)
        self.autoscaler, self.busy_pods = Autoscaler(context), BusyPods(context)

        # Each kind of resource has one controller.
        self.due_jobs = DueJobs(self.db)
        self.windows = WindowController(context, self.due_jobs.advance_in)
        self.histories = HistoryController(context)
        self.database_size = DatabaseSize(self.for_archiving, settings.ledger_size)
        self.jobs = JobController(context, self.offers.offer_now, self._add_inputs, self._check_ready)
        self.launches = LaunchController(context)
        self.runners = RunnerController(context, self.jobs.routes_changed, self.pools_changed.set)
        self.cron_jobs = CronJobController(context, self.jobs.dependencies.is_awaited)
        tokens = WebhookTokens(self.kube, is_listening=bool(settings.webhook_port))
        self.templates = TemplateController(context, tokens.describe)
        self.sources = SourceController(self.for_archiving)
        self.notifiers = NotifierController(for_messages, address_filter)

        # These serve Jobs' output, and webhooks.
        self.log_requests = LogRequests(context)
        self.logs = LogServer(self.for_readers, HistoryReader(for_history, self.database_size).read, self.log_requests)
        self.webhooks = WebhookListener(for_messages, tokens)

    def _with_own_connections(self, count: int) -> Context:
        return replace(self.context, db=Database(self.settings.database_url, connections=count))

    async def run(self, cleanup: contextlib.AsyncExitStack) -> None:
        """Runs until it is cancelled. Whatever must be closed afterwards is added to `cleanup`."""
        context, settings, poll = self.context, self.settings, self.settings.poll_seconds
        jobs, launches, notifiers, offers = self.jobs, self.launches, self.notifiers, self.offers
        # NOTIFY and watches drive the operator. The poller makes up for a lost NOTIFY and handles timeouts, and the
        # sweeper compares the database with a full list of the Jobs, to find deletions that no watch has reported.
        poller = Poller(context, self.id, jobs, offers, self.due_jobs, self.sweep_now, settings.rte_queue_minutes)
        sweeper = Sweeper(context, jobs, launches, self.runners, notifiers, self.windows, offers.offer_now)
        controllers = jobs, launches, self.runners, self.cron_jobs, self.histories, self.templates, notifiers

        async def sweep() -> None:
            await sweeper.sweep()
            await self.histories.queue_all()

        for close in (notifiers.close, offers.session.close, self.dialler.session.close):
            cleanup.push_async_callback(close)
        # The ports open first, so that the probes can say why the operator is not ready yet.
        await self._open_ports(cleanup)
        await startup.prepare(context, self.windows.store_all)
        cleanup.push_async_callback(shutdown.resign, self.db, self.id)
        watches.start(self.kube, self.stores, self.scope, settings.watch_timeout_seconds, on_gap=self.sweep_now.set)
        await asyncio.gather(
            jobs.admit_before_listing(self.scope.namespaces),
            *(controller.run() for controller in (*controllers, self.sources, self.windows, self.due_jobs)),
            self.db.listen({"troupe": self._on_notify, "troupe_stop": self.hub.request_heartbeat}),
            repeat(poller.poll, poll),
            repeat(self._reconcile_pools, 2 * poll, self.pools_changed),
            repeat(sweep, settings.sweep_seconds, self.sweep_now),
            repeat(self._delete_expired, 10 * poll),
            repeat(self._archive_finished_jobs, 2 * poll),
            repeat(self.database_size.measure, 5 * poll),
            repeat(HeldCredentials(self.for_archiving).refresh, 30 * poll),
        )

    async def _open_ports(self, cleanup: contextlib.AsyncExitStack) -> None:
        settings, host = self.settings, self.settings.listen_host
        for app, port, name in (
            (probes.application(self.for_readers), settings.port, "PORT"),
            (self.logs.application(), settings.log_port, "LOG_PORT"),
            (self.webhooks.application(), settings.webhook_port, "WEBHOOK_PORT"),
        ):
            if port:
                cleanup.push_async_callback((await program.listen(app, host, port, name)).cleanup)
        if settings.tls_cert_file:
            tls, app = wire.ServerTls(settings.tls_cert_file, settings.tls_key_file), self.enrollment.application()
            listener = await program.listen(app, host, settings.socket_port, "SOCKET_PORT", ssl_context=tls.context)
            cleanup.push_async_callback(listener.cleanup)
            in_background(tls.reload_periodically())

    async def _check_ready(self, job: Job) -> None:
        """Holds a new Job back while the database is full, and stores the windows and the History that it needs."""
        await self.database_size.check_room()
        await self.windows.catch_up(job)
        if job.spec.fact_cache:
            await self.histories.ensure_archive(job.namespace)

    async def _add_inputs(self, inputs: Inputs, job: Job, row: JobRecord) -> Inputs:
        """Adds the Job's link to the console and, if the Job is a step of a Launch, the inputs from that Launch."""
        if url := self.settings.console_url:
            # A step links to its Launch, because whoever launched it may have no right to read Jobs.
            plural, target = (Launch.plural, job.launch) if job.launch else (Job.plural, job)
            inputs.url = page_url(url, plural, job.namespace, target.name, target.uid)
        return await StepInputs(self.context).add_to(inputs, job, row)

    def _on_notify(self, payload: str) -> None:
        """Wakes the part that a PostgreSQL NOTIFY is meant for. The payload is an event type and its subject."""
        kind, _, subject = payload.partition(" ")
        if kind == "ready":
            self.offers.offer_now(int(subject))
        elif kind == "runner":
            self.pools_changed.set()
        elif kind == "notice":
            self.notifiers.wake(subject)
        elif kind in ("admit", "job") and self.scope.serves(subject):
            (self.jobs.to_admit if kind == "admit" else self.jobs.to_report).add(subject)
        if kind in ("job", "output"):
            self.logs.wake_followers(subject)

    async def _reconcile_pools(self) -> None:
        """Reads the state of every pool (a Runner's RTE replicas) once, and passes it to each part that acts on it."""
        pools = await runners.list_pools(self.db)
        self.hub.close_revoked_sockets(pools)
        self.dialler.dial_missing(pools)
        grace_seconds = self.settings.runner_down_seconds
        await gather_all(
            self.runners.update_statuses(pools),
            self.autoscaler.scale_all(pools),
            self.busy_pods.mark_all(pools),
            outages.record_outages(self.db, self.stores[Runner], pools if self.health.leading else [], grace_seconds),
        )

    async def _delete_expired(self) -> None:
        await gather_all(
            pruning.prune(self.for_archiving.db, self.database_size, self.settings),
            self.enrollment.expire_requests(self.settings.join_request_seconds),
            self.notifiers.expire(),
            self.sources.expire(),
            self.log_requests.expire(),
        )

    async def _archive_finished_jobs(self) -> None:
        # Archiving waits until the rows are verified. See `database/recovery.py`.
        if self.health.leading and not self.health.unverified_epoch:
            await archives.archive_finished_jobs(self.for_archiving.db)


def _build_context(settings: OperatorSettings, db: Database, kube: Kube, scope: Scope) -> Context:
    cipher, log_service = Cipher(settings.encryption_secret), LogService(settings.log_service, scope.home)
    stores, health, metrics = Stores(kube), OperatorHealth(), Metrics()
    return Context(
        db, cipher, kube, stores, scope, health, metrics, log_service, settings.poll_seconds, settings.console_url
    )


async def serve(settings: OperatorSettings) -> None:
    try:
        kube = await Kube.connect()
    except NoClusterError as error:
        raise SettingError(f"KUBECONFIG: {error}") from None
    # A slow notification destination blocks a thread, and nothing else may have to wait for it. Threads start only
    # when needed, so the high limit costs nothing.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(10_000))
    stop_requested = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop_requested.set)

    async with contextlib.AsyncExitStack() as cleanup:
        cleanup.push_async_callback(kube.close)
        db = Database(settings.database_url, connections=8)
        scope = Scope.of(settings.operator_namespace or kube.namespace, settings.watch_namespaces)

        async def run_operator() -> None:
            # Users choose where notifications go, so the filter keeps those away from the API server and the database.
            api = URL(kube.server)
            own_servers = [(api.host or "", api.port or 443), *db.servers]
            address_filter = await AddressFilter.for_servers(own_servers, settings.notify_allowed_networks)
            await Operator(_build_context(settings, db, kube, scope), settings, address_filter).run(cleanup)

        async def stop_on_signal() -> None:
            await stop_requested.wait()
            await shutdown.abort_jobs_if_namespace_is_terminating(db, kube, scope.home)
            running.cancel()

        running = asyncio.gather(run_operator(), stop_on_signal())
        with contextlib.suppress(asyncio.CancelledError):
            await running


def main() -> None:
    program.run("troupe-operator", OperatorSettings, serve)
