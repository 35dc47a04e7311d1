"""The `troupe-operator` command. It creates the controllers, opens the ports, and runs the background loops.

The operator copies Jobs, Launches and Runners from Kubernetes into PostgreSQL, where the RTEs (the programs that run
Ansible) claim the work. It then copies the results back into each resource's status.
"""

import asyncio
import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from yarl import URL

from troupe_core.api.history import History
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.log_request import LogRequest
from troupe_core.api.notifier import Notifier
from troupe_core.api.runner import Runner
from troupe_core.api.template import Template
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
from troupe_operator.jobs.status_writer import LogService
from troupe_operator.launches.controller import LaunchController
from troupe_operator.launches.step_inputs import StepInputs
from troupe_operator.maintenance import pruning, shutdown, startup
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
from troupe_operator.templates.controller import TemplateController
from troupe_operator.webhooks.listener import WebhookListener
from troupe_operator.webhooks.tokens import WebhookTokens


class Operator:
    """Creates the operator's parts, connects them with each other, and runs them."""

    def __init__(
        self, settings: OperatorSettings, kube: Kube, db: Database, scope: Scope, address_filter: AddressFilter
    ) -> None:
        self.settings, self.kube, self.db, self.scope = settings, kube, db, scope
        self.id = uuid4()
        self.cipher, self.stores = Cipher(settings.encryption_secret), Stores(kube)
        self.health, self.metrics = OperatorHealth(), Metrics()
        self.log_service = LogService(settings.log_service, scope.home)
        self.sweep_now = asyncio.Event()
        # Work that can be slow gets connection pools of its own, so that it cannot delay new Jobs, which use `db`.
        self.readers_db = Database(settings.database_url, connections=2)
        self.sockets_db = Database(settings.database_url, connections=6)
        self.archive_db = Database(settings.database_url, connections=3)
        self.history_db = Database(settings.database_url, connections=2)
        self.messages_db = Database(settings.database_url, connections=2)
        self._create_rte_services()
        self._create_controllers(address_filter)
        self._create_http_services()

    def _create_rte_services(self) -> None:
        """Creates the parts that talk to RTEs and look after their pods."""
        settings, db, kube, cipher, store = self.settings, self.db, self.kube, self.cipher, self.stores[Runner]
        poll, lease = settings.poll_seconds, settings.socket_lease_seconds
        self.hub = hub = SocketHub(self.sockets_db, cipher, self.metrics, lease, settings.socket_output_size)
        self.pools_changed = asyncio.Event()
        self.dialler = InboundDialler(db, cipher, kube, store, hub, on_closed=self.pools_changed.set)
        self.enrollment = Enrollment(
            self.readers_db, kube, store, hub, self.scope, allow_joining=settings.allow_joining
        )
        self.offers = Offers(
            db, cipher, self.metrics, hub.offer, poll_seconds=poll, offer_seconds=settings.offer_seconds
        )
        self.autoscaler = Autoscaler(db, kube, store, self.health)
        self.busy_pods = BusyPods(kube, store, self.health, poll)

    def _create_controllers(self, address_filter: AddressFilter) -> None:
        """Creates one controller for each kind of resource."""
        settings, db, kube, cipher, stores = self.settings, self.db, self.kube, self.cipher, self.stores
        health, metrics, log_service, offer = self.health, self.metrics, self.log_service, self.offers.offer_now
        self.histories = HistoryController(db, cipher, kube, stores, self.scope, log_service)
        self.space = DatabaseSize(self.archive_db, kube, stores[History], health, metrics, settings.ledger_size)
        self.jobs = jobs = JobController(
            db, cipher, kube, stores[Job], metrics, log_service, offer, self._add_inputs, self._check_ready
        )
        self.launches = LaunchController(db, cipher, kube, stores, metrics, log_service)
        self.runners = RunnerController(
            db, cipher, kube, stores[Runner], metrics, self.scope.home, jobs.routes_changed, self.pools_changed.set
        )
        self.cron_jobs = CronJobController(db, kube, stores, jobs.dependencies.is_awaited)
        self.tokens = WebhookTokens(kube, is_listening=bool(settings.webhook_port))
        self.templates = TemplateController(db, cipher, kube, stores, metrics, self.tokens.describe)
        console_url, poll = settings.console_url, settings.poll_seconds
        self.notifiers = NotifierController(
            self.messages_db, cipher, kube, stores[Notifier], health, metrics, address_filter, console_url, poll
        )

    def _create_http_services(self) -> None:
        """Creates the servers for Jobs' output and for webhooks."""
        kube, cipher, stores, scope = self.kube, self.cipher, self.stores, self.scope
        self.log_requests = LogRequests(kube, stores[LogRequest], cipher, scope)
        history = HistoryReader(self.history_db, cipher, self.space, self.log_service)
        self.logs = LogServer(self.readers_db, self.health, self.settings.poll_seconds, history.read, self.log_requests)
        self.webhooks = WebhookListener(
            self.messages_db, cipher, kube, stores[Template], self.tokens, scope, self.metrics
        )

    async def run(self, cleanup: contextlib.AsyncExitStack) -> None:
        """Runs until it is cancelled. Whatever must be closed afterwards is added to `cleanup`."""
        settings, db, kube, scope, health = self.settings, self.db, self.kube, self.scope, self.health
        jobs, launches, notifiers, offers = self.jobs, self.launches, self.notifiers, self.offers
        poll, queue_minutes = settings.poll_seconds, settings.rte_queue_minutes
        # NOTIFY and watches drive the operator. The poller makes up for a lost NOTIFY and handles timeouts, and the
        # sweeper compares the database with a full list of the Jobs, to find deletions that no watch has reported.
        poller = Poller(db, self.id, scope, health, self.metrics, jobs, offers, self.sweep_now, poll, queue_minutes)
        sweeper = Sweeper(
            db, kube, self.stores, scope, health, jobs, launches, self.runners, notifiers, offers.offer_now
        )
        controllers = jobs, launches, self.runners, self.cron_jobs, self.histories, self.templates, notifiers

        async def sweep() -> None:
            await sweeper.sweep()
            await self.histories.queue_all()

        for close in (notifiers.close, offers.close, self.dialler.session.close):
            cleanup.push_async_callback(close)
        # The ports open first, so that the probes can say why the operator is not ready yet.
        await self._open_ports(cleanup)
        await startup.prepare(db, kube, scope, health)
        cleanup.push_async_callback(shutdown.resign, db, self.id)
        watches.start(kube, self.stores, scope, settings.watch_timeout_seconds, on_gap=self.sweep_now.set)
        await asyncio.gather(
            jobs.admit_before_listing(scope.namespaces),
            *(controller.run() for controller in controllers),
            db.listen({"troupe": self._on_notify, "troupe_stop": self.hub.request_heartbeat}),
            repeat(poller.poll, poll),
            repeat(self._reconcile_pools, 2 * poll, self.pools_changed),
            repeat(sweep, settings.sweep_seconds, self.sweep_now),
            repeat(self._delete_expired, 10 * poll),
            repeat(self._archive_finished_jobs, 2 * poll),
            repeat(self.space.measure, 5 * poll),
        )

    async def _open_ports(self, cleanup: contextlib.AsyncExitStack) -> None:
        settings, host = self.settings, self.settings.listen_host
        for app, port, name in (
            (probes.application(self.readers_db, self.stores, self.health, self.metrics), settings.port, "PORT"),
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
        """Holds a new Job back while the database is full, and creates the History that a fact cache needs."""
        await self.space.check_room()
        if job.spec.fact_cache:
            await self.histories.ensure_archive(job.namespace)

    async def _add_inputs(self, inputs: Inputs, job: Job, row: JobRecord) -> Inputs:
        """Adds the Job's link to the console and, if the Job is a step of a Launch, the inputs from that Launch."""
        if url := self.settings.console_url:
            # A step links to its Launch, because whoever launched it may have no right to read Jobs.
            plural, target = (Launch.plural, job.launch) if job.launch else (Job.plural, job)
            inputs.url = page_url(url, plural, job.namespace, target.name, target.uid)
        return await StepInputs(self.db, self.cipher).add_to(inputs, job, row)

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
            pruning.prune(self.archive_db, self.space, self.settings),
            self.enrollment.expire_requests(self.settings.join_request_seconds),
            self.notifiers.expire(),
            self.log_requests.expire(),
        )

    async def _archive_finished_jobs(self) -> None:
        # After a database restart or restore, archiving waits until the rows have been compared with the Jobs.
        if self.health.leading and not self.health.unverified_epoch:
            await archives.archive_finished_jobs(self.archive_db)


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
            await Operator(settings, kube, db, scope, address_filter).run(cleanup)

        async def stop_on_signal() -> None:
            await stop_requested.wait()
            await shutdown.abort_jobs_if_namespace_is_terminating(db, kube, scope.home)
            running.cancel()

        running = asyncio.gather(run_operator(), stop_on_signal())
        with contextlib.suppress(asyncio.CancelledError):
            await running


def main() -> None:
    program.run("troupe-operator", OperatorSettings, serve)
