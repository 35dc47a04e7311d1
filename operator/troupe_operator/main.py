"""The `troupe-operator` command."""

import asyncio
import contextlib
import signal
from functools import partial

from troupe_core.kube.client import Kube
from troupe_core.kube.kubeconfig import NoClusterError
from troupe_core.ledger import jobs
from troupe_core.ledger import runners as ledger_runners
from troupe_core.protocol import wire
from troupe_core.runtime import program
from troupe_core.runtime.errors import SettingError
from troupe_core.runtime.tasks import all_of, repeat
from troupe_operator.context import Operator
from troupe_operator.control import watches
from troupe_operator.cronjobs import controller as cron
from troupe_operator.http import logs
from troupe_operator.http import probes as server
from troupe_operator.jobs import admission, reporting
from troupe_operator.runners.autoscaler import Autoscaler
from troupe_operator.runners.busy_pods import BusyPods
from troupe_operator.runners.controller import Runners
from troupe_operator.runners.offers import Offers
from troupe_operator.settings import OperatorSettings
from troupe_operator.sockets.dialler import Dialler
from troupe_operator.sockets.enrollment import Enrollment
from troupe_operator.sockets.hub import Hub
from troupe_operator.upkeep import poller as reaper
from troupe_operator.upkeep import shutdown, startup, sweeper


async def work(op: Operator, offers: Offers, hub: Hub, dialler: Dialler, enrollment: Enrollment) -> None:
    settings = op.settings
    runners, autoscaler, busy_pods = Runners(op), Autoscaler(op), BusyPods(op)

    def heard(note: str) -> None:
        kind, _, subject = note.partition(" ")
        if kind == "ready":
            offers.ring(int(subject))
        elif kind == "runner":
            op.runners_changed.set()
        elif kind == "job" and op.serves(subject):
            op.to_report.add(subject)

    async def tick() -> None:
        await reaper.tick(op, offers)

    async def tend_runners() -> None:
        rows = await ledger_runners.present(op.db)
        hub.review(rows)
        dialler.review(rows)
        await all_of(runners.publish(rows), autoscaler.scale_all(rows), busy_pods.mark_all(rows))

    async def sweep() -> None:
        await sweeper.sweep(op, offers.ring)

    async def prune() -> None:
        await all_of(sweeper.prune(op), enrollment.expire_requests())

    await startup.prepare(op)
    watches.start(op)
    await asyncio.gather(
        op.db.listen({"troupe": heard, "troupe_stop": hub.check}),
        op.to_admit.run(partial(admission.admit, op, offers.ring), workers=4),
        op.to_report.run(partial(reporting.report, op), workers=6),
        op.to_retire.run(partial(jobs.retire, op.db), workers=2),
        op.to_declare.run(runners.declare, workers=2),
        op.to_schedule.run(partial(cron.schedule, op), workers=2),
        repeat(tick, settings.poll_seconds),
        repeat(tend_runners, 2 * settings.poll_seconds, op.runners_changed),
        repeat(sweep, settings.sweep_seconds, op.sweep_now),
        repeat(prune, 10 * settings.poll_seconds),
    )


async def serve(settings: OperatorSettings) -> None:
    try:
        kube = await Kube.connect()
    except NoClusterError as error:
        raise SettingError(f"KUBECONFIG: {error}") from None
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(kube.close)
        op = Operator(settings, kube)
        hub = Hub(op)
        offers, dialler, enrollment = Offers(op, hub.offer), Dialler(op, hub), Enrollment(op, hub)
        stack.push_async_callback(offers.close)
        stack.push_async_callback(dialler.session.close)
        for app, port, name in (
            (server.application(op), settings.port, "PORT"),
            (logs.application(op.log_db, lambda: op.unwritable), settings.log_port, "LOG_PORT"),
        ):
            stack.push_async_callback((await program.listen(app, settings.listen_host, port, name)).cleanup)

        duties = [work(op, offers, hub, dialler, enrollment)]
        if settings.tls_cert_file:
            tls = wire.ServerTls(settings.tls_cert_file, settings.tls_key_file)
            address = settings.listen_host, settings.socket_port
            listener = await program.listen(enrollment.application(), *address, "SOCKET_PORT", ssl_context=tls.context)
            stack.push_async_callback(listener.cleanup)
            duties.append(tls.follow_renewals())

        told_to_stop = asyncio.Event()
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, told_to_stop.set)

        async def stop_when_told() -> None:
            await told_to_stop.wait()
            await shutdown.abort_jobs_if_namespace_is_going(op)
            working.cancel()

        working = asyncio.gather(*duties, stop_when_told())
        with contextlib.suppress(asyncio.CancelledError):
            await working
        await shutdown.resign(op)


def main() -> None:
    program.run("troupe-operator", OperatorSettings, serve)
