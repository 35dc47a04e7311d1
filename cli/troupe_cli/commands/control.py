"""`troupe abort`, `suspend`, `resume` and `wait`: the commands for a Job or Launch that has not ended yet.

The first three only set a field of the spec, and the operator does the rest. `wait` gives a script the result as an
exit code.
"""

from typing import TYPE_CHECKING

import click

from troupe_cli import options, render
from troupe_cli.errors import TIMED_OUT, CommandError, exit_code_of
from troupe_cli.options import Duration, Session, complete_names, get_targets, split_name, with_session
from troupe_cli.terminal import print_line, print_stderr

if TYPE_CHECKING:
    from troupe_core.api.job import Job
    from troupe_core.api.resource import AnyResource


@click.command()
@options.targets_argument
@options.selector_option
@with_session
async def abort(session: Session, targets: tuple[str, ...], selector: str | None) -> None:
    """Abort Jobs or Launches, and kill their processes."""
    from troupe_core.client import actions

    for one in await get_targets(session, targets, selector):
        if one.is_final:
            print_line(f"{render.format_target(one)} has already ended {one.status.phase}")
        else:
            await actions.abort(session, one)
            print_line(f"{render.format_target(one)} is being aborted")


async def _resume_job(session: Session, job: "Job", *, is_named: bool) -> str:
    """Lift a Job's suspension, or else continue its paused rollout, and return what to tell the user.

    One command never does both, and a selector continues nothing, so that nobody ends a pause without meaning to.
    """
    from troupe_core.client import actions

    rollout = job.status.rollout
    is_paused = rollout and rollout.paused
    if job.spec.suspend:
        await actions.resume(session, job)
        return "resumed" + ("; its rollout is still paused" if is_paused else "")
    if is_paused and not is_named:
        return f"is a paused rollout; continue it by name: troupe resume {job.name}"
    if is_paused:
        await actions.continue_rollout(session, job)
        return "continues its rollout"
    if is_named and job.spec.slices and job.spec.slices.pause_after_first and not job.spec.check:
        if rollout and rollout.continue_time:
            return "has already been continued"
        raise CommandError(f"the rollout of the Job '{job.name}' has not paused yet; resume it once it has")
    return "resumed"


def _advice_instead_of_resume(item: "AnyResource") -> str:
    from troupe_core.api.launch import Launch

    if isinstance(item, Launch) and any(step.is_paused for step in item.status.steps or []):
        return f"; to continue its rollout, use: troupe approve launch/{item.name}"
    return "; see troupe rerun --resume"


def _build_command(name: str, summary: str, past_tense: str, *, suspend: bool) -> click.Command:
    """Build `suspend` or `resume`, which differ only in their words and in the value that they set."""

    @click.command(name, help=f"{summary}\n\nA TARGET is a Job's name, or runner/NAME or cronjob/NAME.")
    @click.argument("targets", nargs=-1, metavar="[TARGET]...", shell_complete=complete_names("jobs"))
    @options.selector_option
    @with_session
    async def command(session: Session, targets: tuple[str, ...], selector: str | None) -> None:
        from troupe_core.api.job import Job
        from troupe_core.client import actions

        found: list[AnyResource] = [*await get_targets(session, targets, selector)] if selector or not targets else []
        selected = len(found)
        found += [await session.get(kind or Job, name) for kind, name in map(split_name, targets)]
        for position, item in enumerate(found):
            if item.is_final and isinstance(item, Job):
                print_line(f"{item.name} has already ended {item.status.phase}")
                continue
            if "suspend" not in item.spec_model.model_fields:
                advice = "" if suspend else _advice_instead_of_resume(item)
                raise CommandError(f"a {item.kind} cannot be {past_tense}{advice}")
            if isinstance(item, Job) and not suspend:
                print_line(f"job/{item.name} {await _resume_job(session, item, is_named=position >= selected)}")
            else:
                await actions.change_spec(session, item, {"suspend": suspend})
                print_line(f"{item.kind.lower()}/{item.name} {past_tense}")

    return command


suspend = _build_command("suspend", "Keep a Job, Runner or CronJob from starting new runs.", "suspended", suspend=True)
resume = _build_command("resume", "Resume a Job, Runner or CronJob, or a paused rollout.", "resumed", suspend=False)


@click.command()
@options.targets_argument
@options.selector_option
@click.option("--timeout", type=Duration(), help="Give up after this long, as in 90s or 2h.")
@options.output_option
@with_session
async def wait(
    session: Session, targets: tuple[str, ...], selector: str | None, timeout: float | None, output: str | None
) -> int:
    """Wait until Jobs or Launches have ended, successfully or not.

    Exits with 0 if all succeeded; else with the highest of 3 (Failed), 4 (Aborted), 5 (Abandoned) and
    7 (not approved); or with 6 at the timeout.
    """
    import asyncio

    ended = []
    found = await get_targets(session, targets, selector)
    try:
        async with asyncio.timeout(timeout):
            for initial in found:
                async for state in session.changes(initial):
                    latest = state
                ended.append(latest)
                (print_stderr if output else print_line)(render.format_result(latest))
    except TimeoutError:
        print_stderr(f"{render.format_target(latest)} has not ended: {latest.status.message or render.NO_STATUS_YET}")
        return TIMED_OUT
    if output:
        bodies = [one.body for one in ended]
        render.print_resource(bodies[0], output) if len(targets) == 1 else render.print_resources(bodies, output)
    return max(map(exit_code_of, ended))
