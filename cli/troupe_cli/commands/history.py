"""Defines the commands that work on a namespace's archive of finished Jobs and Launches.

They are `troupe history`, with its subcommands `purge` and `clear-facts`, and `troupe hosts`. Slow imports are inside
the functions, so that `troupe --help` and the other commands start quickly.
"""

import re
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from troupe_cli import options, render
from troupe_cli.errors import CommandError
from troupe_cli.options import Duration, Session, get_target_or_archived, run_and_exit, with_session
from troupe_cli.terminal import print_line, print_stderr

DEFAULT_LIMIT = 100
output_option = click.option("-o", "--output", type=click.Choice(["json", "csv"]), help="Print data, not text.")


class PastTime(click.ParamType[datetime]):
    """Parses an age such as `30d`, or a date or time, which counts as UTC unless it has a zone."""

    name = "age|date"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            if re.match(r"\d{4}-", value):
                moment = datetime.fromisoformat(value)
                return moment.replace(tzinfo=moment.tzinfo or UTC)
            if re.fullmatch(r"(\d+[dhms])+", value):
                return datetime.now(UTC) - timedelta(seconds=Duration().convert(value, param, ctx))
        except (ValueError, OverflowError):
            pass
        self.fail(f"'{value}' is not like 30d, 12h or 2026-01-31", param, ctx)


@click.group("history", invoke_without_command=True)
@click.option("--host", help="Only Jobs that ran on this host, with the tasks that changed or failed there.")
@click.option("--since", type=PastTime(), help="Only those that have ended since then, as in 30d or 2026-01-31 (UTC).")
@click.option("--changed", is_flag=True, help="Only those that changed a host, or this one. Check mode never does.")
@click.option("--failed", is_flag=True, help="Only those that failed or were abandoned, or failed on this host.")
@click.option("--by", metavar="USER", help="Only those that this user created or launched.")
@click.option("--template", help="Only this Template's Launches and Jobs.")
@options.selector_option
@click.option(
    "--limit", type=click.IntRange(0), metavar="N", help=f"The latest N; 0 is all. Without --since, {DEFAULT_LIMIT}."
)
@output_option
@options.cluster_flags
def history(limit: int | None, output: str | None, **query: Any) -> None:
    """List the Jobs and Launches that have ended, deleted ones too."""
    if click.get_current_context().invoked_subcommand is None:
        default = None if query["since"] else DEFAULT_LIMIT
        run_and_exit(lambda session: _list_entries(session, query, default if limit is None else limit or None, output))


async def _list_entries(session: Session, query: dict[str, Any], limit: int | None, output: str | None) -> None:
    from troupe_cli import history_tables
    from troupe_core.client.archive import Archive
    from troupe_core.protocol.history import parse_selector

    try:
        parse_selector(query["selector"] or "")
    except ValueError as error:
        raise click.UsageError(f"-l: {error}") from None
    if empty := [name for name in ("host", "by", "template") if query[name] == ""]:
        raise click.UsageError(f"--{empty[0]} is empty")
    # One entry more than the limit is read, in order to know whether to say that there are more.
    found = [entry async for entry in (await Archive.open(session)).entries(query, limit and limit + 1)]
    if found or output:
        history_tables.print_entries(found[:limit][::-1], output, with_tasks=query["host"] is not None)
    else:
        suffix = " matches" if any(query.values()) else ""
        print_stderr(f"nothing in the history of the namespace '{session.namespace}'{suffix}")
    if limit and found[limit:]:
        print_stderr(f"these are the latest {limit}; --since or --limit 0 shows more")


@history.command()
@options.target_argument
@click.option("-y", "--yes", is_flag=True, help="Do not ask on a terminal.")
@with_session
async def purge(session: Session, target: str, yes: bool) -> None:
    """Remove a finished Job or Launch, with its output and results, from the cluster and the archive for good."""
    from troupe_cli.prompts import confirm
    from troupe_core.api.job import Job
    from troupe_core.client.archive import Archive

    found, archive = await get_target_or_archived(session, target), await Archive.open(session)
    if not found.is_final:
        raise CommandError(f"the {found.kind} '{found.name}' has not ended; wait for it, or abort it")
    if isinstance(found, Job) and found.launch:
        raise CommandError(f"its Launch has copies of its results; purge launch/{found.launch.name}")
    if not yes and sys.stdin.isatty():
        ended = render.format_time(found.status.completion_time)
        confirm(f"Remove the {found.kind} '{found.name}' that ended {ended}?")
    await archive.purge(found)
    print_line(f"{render.format_target(found)} purged, with the uid {found.uid}")
    if earlier := await archive.find_execution(type(found), found.name):
        ended = render.format_time(earlier.status.completion_time)
        print_stderr(f"another of that name is still in the archive; it ended {ended}")
    if not isinstance(found, Job) and found.spec.resumes:
        print_stderr(f"it reused the steps of launch/{found.spec.resumes.name}, which is not purged")


@history.command("clear-facts")
@click.argument("cache")
@with_session
async def clear_facts(session: Session, cache: str) -> None:
    """Remove the facts of all hosts from the fact cache of this name."""
    import asyncio

    from troupe_core.api.history import NAME, History
    from troupe_core.client.archive import POLL_SECONDS, PURGE_SECONDS, Archive

    await Archive.open(session)
    if not await session.may("patch", History.plural, NAME):
        raise CommandError("this needs the right to patch the History; or run `meta: clear_facts` in a playbook")
    # The request goes into the History's spec, and the operator removes it from there when the cache is empty.
    is_stored = False
    while not is_stored:
        found = await session.get(History, NAME)
        caches = sorted({*(found.spec.clear_facts or []), cache})
        is_stored = bool(await session.kube.patch(found.body, {"spec": {"clearFacts": caches}}))
    try:
        async with asyncio.timeout(PURGE_SECONDS):
            while cache in ((await session.get(History, NAME)).spec.clear_facts or []):
                await asyncio.sleep(POLL_SECONDS)
    except TimeoutError:
        raise CommandError("no operator has emptied the cache yet, though one will; try troupe doctor") from None
    print_line(f"the fact cache '{cache}' is empty")


@click.command()
@click.option("--failing", is_flag=True, help="Only those that have failed twice or more in a row.")
@click.option("--stale", type=PastTime(), help="Only those that no Job has reached for so long, as in 7d.")
@click.option("--drifted", is_flag=True, help="Only those on which a check has found drift that is still there.")
@output_option
@with_session
async def hosts(session: Session, failing: bool, stale: datetime | None, drifted: bool, output: str | None) -> None:
    """List the hosts that Jobs have run on, each with its latest result."""
    from troupe_cli import history_tables
    from troupe_core.client.archive import Archive

    query = {"failing": failing, "unreached_since": stale, "drifted": drifted}
    if (found := await (await Archive.open(session)).hosts(query)) or output:
        history_tables.print_hosts(found, output)
    elif any(query.values()):
        print_stderr(f"no host in the namespace '{session.namespace}' matches these options")
    else:
        print_stderr(f"no hosts in the history of the namespace '{session.namespace}'")
