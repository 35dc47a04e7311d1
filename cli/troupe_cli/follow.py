"""Creates a Job or a Launch and follows it: prints what it waits for, streams its output, and reports its result."""

import asyncio
import signal
import sys
from collections.abc import Callable
from typing import TextIO

from troupe_cli import render
from troupe_cli.launches import steps
from troupe_cli.terminal import LogPrinter, colourize, print_stderr
from troupe_core import WRONG_LOG_KEY
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.client import actions, logs
from troupe_core.client.session import Execution, Session, strip_policy_preamble
from troupe_core.kube.client import ApiError
from troupe_core.values.ad_hoc import ad_hoc_comment

NO_STATUS_SECONDS = 10
# These reasons are the normal course of a Job, so their status messages are not printed.
QUIET_REASONS = (None, Reason.RUNNING, Reason.WAITING_FOR_SLOT)


async def create(session: Session, bodies: list[Body]) -> Execution:
    """Create a Launch, or a Job. A Job may be followed in `bodies` by the ConfigMap that holds its project."""
    if bodies[0]["kind"] == Launch.kind:
        return Launch(await session.create(bodies[0]))
    return await actions.create_job(session, bodies)


async def create_and_follow(
    session: Session, bodies: list[Body], output: str | None, report: Callable[[Execution], int], *, abort_on_exit: bool
) -> int:
    """Create the Job or Launch, follow it until it ends, and return the exit code that `report` gives for it.

    If this command is interrupted or fails, the Job or Launch keeps running, unless `abort_on_exit` is set. With an
    `output` format, stdout is reserved for the finished resource, and Ansible's output goes to stderr.
    """
    creating, main_task = asyncio.create_task(create(session, bodies)), asyncio.current_task()
    stopped_by: list[signal.Signals] = []

    def stop(number: signal.Signals) -> None:
        if main_task and not stopped_by:
            stopped_by.append(number)
            main_task.cancel()

    for number in (signal.SIGTERM, signal.SIGHUP):
        # A signal that is being ignored, as under nohup, must stay ignored.
        if signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        # Without the shield, a signal could leave a Job running whose name the user was never told.
        created = await asyncio.shield(creating)
        print_stderr(f"created the {created.kind} {created.name}")
        stream = sys.stderr if output else sys.stdout
        if isinstance(created, Launch):
            created = await _follow_launch(session, created, stream)
        else:
            created = await _follow_job(session, created, stream, sent_project=len(bodies) > 1)
        print_stderr(render.format_result(created))
        if output:
            render.print_resource(created.body, output)
        return report(created)
    except BaseException as error:
        created = await creating
        name, namespace = render.format_target(created), created.namespace
        if abort_on_exit:
            await actions.abort(session, created)
            print_stderr(f"\n{name} is being aborted")
        elif isinstance(error, asyncio.CancelledError):
            print_stderr(f"\nDetached; the {created.kind} goes on.\n  follow it: troupe logs -f -n {namespace} {name}")
            print_stderr(f"  abort it:  troupe abort -n {namespace} {name}")
        if stopped_by:
            return 128 + stopped_by[0]
        raise


def schedule_no_status_warning(created: Execution) -> asyncio.TimerHandle:
    """Warn that the operator seems to be down, unless the caller cancels the timer because a status has arrived."""
    warning = f"{render.format_target(created)}: {render.NO_STATUS_YET}; try troupe doctor"
    return asyncio.get_running_loop().call_later(NO_STATUS_SECONDS, print_stderr, warning)


async def _print_log(session: Session, source: logs.LogSource, printer: LogPrinter) -> None:
    async for events in logs.events(session, source, {}, follow=True, on_outage=print_stderr):
        printer.print(events)


async def _follow_job(session: Session, job: Job, stream: TextIO, *, sent_project: bool) -> Job:
    is_ad_hoc = bool(ad_hoc_comment(job.body["spec"]["playbook"].get("inline", "")))
    printer = LogPrinter(stream, sliced=bool(job.spec.slices), splits_warnings=is_ad_hoc)
    warning = schedule_no_status_warning(job)
    printing = last_message = None
    async for job in session.changes(job):  # noqa: B020
        status = job.status
        if status.log and not printing:
            warning.cancel()
            printing = asyncio.create_task(_print_log(session, job, printer))
        # The project's ConfigMap is created just after the Job, so a short wait for it is not worth a message.
        is_uploading = sent_project and status.reason == Reason.CONFIG_MAP_MISSING
        if not (status.reason in QUIET_REASONS or job.is_final or is_uploading or status.message == last_message):
            hint = "; Ctrl-C stops following" if status.hold or status.reason == Reason.ROLLOUT_PAUSED else ""
            print_stderr(colourize(f"{job.name}: {(last_message := status.message)}{hint}", "dim"))
    if printing:
        await printing
    return job


async def _follow_launch(session: Session, launch: Launch, stream: TextIO) -> Launch:
    async def read(source: logs.StepLog) -> None:
        try:
            await _print_log(session, source, LogPrinter(stream, sliced=source.sliced, label=source.label))
        except ApiError as error:
            if error.status != 403 or WRONG_LOG_KEY in str(error):
                raise
            # The user may not read this step's output. Keep following, since the exit code must still give the result.
            print_stderr(f"{source.step}: {strip_policy_preamble(error)}")

    warning = schedule_no_status_warning(launch)
    launch = await session.wait_until(launch, lambda seen: seen.status.phase, None)
    warning.cancel()
    # A step that was resumed from an earlier Launch does not run again, so its old output is not printed.
    return await steps.follow(session, launch, read, lambda step: not step.resumed_from)
