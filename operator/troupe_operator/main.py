"""The `troupe-operator` command: it makes the parts, gives each what it needs, and keeps them going."""

import asyncio
import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from aiohttp import web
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
from troupe_core.runtime.tasks import all_of, in_background, repeat
from troupe_core.security.encryption import Cipher
from troupe_core.values.wording import page_url
from troupe_operator.control import watches
from troupe_operator.control.health import OperatorHealth, Scope
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Stores
from troupe_operator.cronjobs.controller import CronJobController
from troupe_operator.histories.controller import HistoryController
from troupe_operator.histories.space import Space
from troupe_operator.http import probes
from troupe_operator.http.history import HistoryReader
from troupe_operator.http.log_requests import LogRequests
from troupe_operator.http.logs import LogServer
from troupe_operator.jobs.controller import JobController
from troupe_operator.jobs.reporting import LogService
from troupe_operator.launches.controller import LaunchController
from troupe_operator.launches.step_inputs import StepInputs
from troupe_operator.maintenance import pruning, shutdown, startup
from troupe_operator.maintenance.poller import Poller
from troupe_operator.maintenance.sweeper import Sweeper
from troupe_operator.notifiers.addresses import Guard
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
from troupe_operator.webhooks.listener import Listener
from troupe_operator.webhooks.tokens import Tokens


async def work(
    settings: OperatorSettings, kube: Kube, db: Database, scope: Scope, stack: contextlib.AsyncExitStack
) -> None:
    """Runs until it is cancelled."""
    operator, poll = uuid4(), settings.poll_seconds
    # Each of these has connections of its own, so that none can hold up admission.
    sizes = 2, 6, 3, 2, 2
    readers_db, sockets_db, archive_db, history_db, messages_db = (Database(settings.database_url, n) for n in sizes)
    cipher, stores, health, metrics = Cipher(settings.encryption_secret), Stores(kube), OperatorHealth(), Metrics()

    hub = SocketHub(sockets_db, cipher, metrics, settings.socket_lease_seconds, settings.socket_output_size)
    offers = Offers(db, cipher, metrics, hub.offer, poll_seconds=poll, offer_seconds=settings.offer_seconds)
    log_service = LogService(settings.log_service, scope.home)
    histories = HistoryController(db, cipher, kube, stores, scope, log_service)
    space = Space(archive_db, kube, stores[History], health, metrics, settings.ledger_size)

    async def check_ready(job: Job) -> None:
        await space.check_room()
        if job.spec.fact_cache:
            await histories.ensure(job.namespace)

    async def add_inputs(given: Inputs, job: Job, row: JobRecord) -> Inputs:
        if url := settings.console_url:
            # Whoever has launched it may have no right on Jobs.
            plural, shown = (Launch.plural, job.launch) if job.launch else (Job.plural, job)
            given.url = page_url(url, plural, job.namespace, shown.name, shown.uid)
        return await StepInputs(db, cipher).add_to(given, job, row)

    jobs = JobController(db, cipher, kube, stores[Job], metrics, log_service, offers.offer_now, add_inputs, check_ready)
    launches = LaunchController(db, cipher, kube, stores, metrics, log_service)
    pools = RunnerController(db, cipher, kube, stores[Runner], metrics, scope.home, jobs.routes_changed)
    cron_jobs = CronJobController(db, kube, stores, jobs.dependencies.is_awaited)
    tokens = Tokens(kube, is_listening=bool(settings.webhook_port))
    templates = TemplateController(db, cipher, kube, stores, metrics, tokens.describe)
    api = URL(kube.server)
    guard = await Guard.around([(api.host or "", api.port or 443), *db.servers], settings.notify_allowed_networks)
    notifiers = NotifierController(
        messages_db, cipher, kube, stores[Notifier], health, metrics, guard, settings.console_url, poll
    )
    controllers = jobs, launches, pools, cron_jobs, histories, templates, notifiers

    dialler = InboundDialler(db, cipher, kube, stores[Runner], hub, pools.pools_changed.set)
    enrollment = Enrollment(readers_db, kube, stores[Runner], hub, scope, allow_joining=settings.allow_joining)
    autoscaler, busy_pods = (
        Autoscaler(db, kube, stores[Runner], health),
        BusyPods(kube, stores[Runner], health, poll),
    )
    log_requests = LogRequests(kube, stores[LogRequest], cipher, scope)
    logs = LogServer(readers_db, health, poll, HistoryReader(history_db, cipher, space, log_service).read, log_requests)
    sweep_now = asyncio.Event()
    poller = Poller(db, operator, scope, health, metrics, jobs, offers, sweep_now, poll, settings.rte_queue_minutes)
    sweeper = Sweeper(db, kube, stores, scope, health, jobs, launches, pools, notifiers, offers.offer_now)
    stack.push_async_callback(notifiers.close)
    stack.push_async_callback(offers.close)
    stack.push_async_callback(dialler.session.close)

    def on_notification(note: str) -> None:
        kind, _, subject = note.partition(" ")
        if kind == "ready":
            offers.offer_now(int(subject))
        elif kind == "runner":
            pools.pools_changed.set()
        elif kind == "notice":
            notifiers.wake(subject)
        elif kind in ("admit", "job") and scope.serves(subject):
            (jobs.to_admit if kind == "admit" else jobs.to_report).add(subject)
        if kind in ("job", "output"):
            logs.wake_followers(subject)

    async def tend_pools() -> None:
        present = await runners.present(db)
        hub.review(present)
        dialler.review(present)
        await all_of(
            pools.publish(present),
            autoscaler.scale_all(present),
            busy_pods.mark_all(present),
            outages.note(db, stores[Runner], present if health.leading else [], settings.runner_down_seconds),
        )

    async def prune() -> None:
        await all_of(
            pruning.prune(archive_db, space, settings),
            enrollment.expire_requests(settings.join_request_seconds),
            notifiers.expire(),
            log_requests.expire(),
        )

    async def sweep() -> None:
        await sweeper.sweep()
        await histories.review_all()

    async def file_ended() -> None:
        if health.leading and not health.unverified_epoch:
            await archives.file_ended(archive_db)

    webhooks = Listener(messages_db, cipher, kube, stores[Template], tokens, scope, metrics)
    await _listen(settings, stack, probes.application(readers_db, stores, health, metrics), logs, enrollment, webhooks)
    await startup.prepare(db, kube, scope, health)
    stack.push_async_callback(shutdown.resign, db, operator)
    watches.start(kube, stores, scope, settings.watch_timeout_seconds, on_gap=sweep_now.set)
    await asyncio.gather(
        jobs.admit_before_listing(scope.namespaces),
        *(controller.run() for controller in controllers),
        db.listen({"troupe": on_notification, "troupe_stop": hub.check}),
        repeat(poller.poll, poll),
        repeat(tend_pools, 2 * poll, pools.pools_changed),
        repeat(sweep, settings.sweep_seconds, sweep_now),
        repeat(prune, 10 * poll),
        repeat(file_ended, 2 * poll),
        repeat(space.measure, 5 * poll),
    )


async def _listen(
    settings: OperatorSettings,
    stack: contextlib.AsyncExitStack,
    probing: web.Application,
    logs: LogServer,
    enrollment: Enrollment,
    webhooks: Listener,
) -> None:
    host = settings.listen_host
    for app, port, name in (
        (probing, settings.port, "PORT"),
        (logs.application(), settings.log_port, "LOG_PORT"),
        (webhooks.application(), settings.webhook_port, "WEBHOOK_PORT"),
    ):
        if port:
            stack.push_async_callback((await program.listen(app, host, port, name)).cleanup)
    if settings.tls_cert_file:
        tls, app = wire.ServerTls(settings.tls_cert_file, settings.tls_key_file), enrollment.application()
        listener = await program.listen(app, host, settings.socket_port, "SOCKET_PORT", ssl_context=tls.context)
        stack.push_async_callback(listener.cleanup)
        in_background(tls.follow_renewals())


async def serve(settings: OperatorSettings) -> None:
    try:
        kube = await Kube.connect()
    except NoClusterError as error:
        raise SettingError(f"KUBECONFIG: {error}") from None
    # Threads are made as needed. A Notifier's slow destination holds one, and nothing must wait for that.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(10_000))
    told_to_stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(kube.close)
        db = Database(settings.database_url, connections=8)
        scope = Scope.of(settings.operator_namespace or kube.namespace, settings.watch_namespaces)

        async def stop_when_told() -> None:
            await told_to_stop.wait()
            await shutdown.abort_jobs_if_namespace_is_going(db, kube, scope.home)
            working.cancel()

        working = asyncio.gather(work(settings, kube, db, scope, stack), stop_when_told())
        with contextlib.suppress(asyncio.CancelledError):
            await working


def main() -> None:
    program.run("troupe-operator", OperatorSettings, serve)
