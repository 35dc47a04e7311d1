"""Defines the commands that work on a namespace's archive of finished Jobs and Launches.

They are `troupe history`, with its subcommands `purge` and `clear-facts`, and `troupe hosts`. Slow imports are inside
the functions, so that `troupe --help` and the other commands start quickly.
"""

import re
import sys
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from troupe_cli import options, render
from troupe_cli.errors import CommandError
from troupe_cli.options import Duration, Session, get_target_or_archived, run_and_exit, with_session
from troupe_cli.terminal import print_line, print_stderr

if TYPE_CHECKING:
    from troupe_core.client.archive import Archive
    from troupe_core.protocol.history import Entry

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
@click.option("--host", help="Only what ran on this host, with the tasks that changed or failed there.")
@click.option("--since", type=PastTime(), help="Only those that have ended since then, as in 30d or 2026-01-31 (UTC).")
@click.option("--until", type=PastTime(), help="Only those that ended before then.")
@click.option("--changed", is_flag=True, help="Only those that changed a host, or this one. Check mode never does.")
@click.option("--failed", is_flag=True, help="Only those that failed or were abandoned, or failed on this host.")
@click.option("--by", metavar="USER", help="Only those that this user created or launched.")
@click.option("--template", help="Only this Template's Launches and Jobs.")
@options.selector_option
@options.all_namespaces_option
@click.option(
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"The latest N; 0 is all. Without --since or -o csv, {DEFAULT_LIMIT}.",
)
@output_option
@options.cluster_flags
def history(limit: int | None, output: str | None, all_namespaces: bool, **query: Any) -> None:
    """List the Jobs and Launches that have ended, deleted ones too.

    With -o csv and no --host, this is the export for auditors: who launched, approved, overrode and aborted what.
    """
    if click.get_current_context().invoked_subcommand is None:
        _check_filters(query)
        default = None if query["since"] or output == "csv" else DEFAULT_LIMIT
        most = default if limit is None else limit or None
        run_and_exit(lambda session: _list_entries(session, query, most, output, everywhere=all_namespaces))


def _check_filters(query: dict[str, Any]) -> None:
    from troupe_core.protocol.history import parse_selector

    try:
        parse_selector(query["selector"] or "")
    except ValueError as error:
        raise click.UsageError(f"-l: {error}") from None
    if empty := [name for name in ("host", "by", "template") if query[name] == ""]:
        raise click.UsageError(f"--{empty[0]} is empty")
    if query["since"] and query["until"] and query["until"] <= query["since"]:
        raise click.UsageError("--until must be later than --since")


async def _list_entries(
    session: Session, query: dict[str, Any], limit: int | None, output: str | None, *, everywhere: bool
) -> None:
    from troupe_cli import history_tables
    from troupe_core.client.archive import Archive

    archives = await Archive.open_all(session) if everywhere else [await Archive.open(session)]
    is_export = output == "csv" and not query["host"]
    found: list[Entry] = []
    for archive in archives if limit or not is_export else ():
        # One entry more than the limit is read, in order to know whether to say that there are more.
        async for entry in archive.entries(query | {"by_launch": True}, limit and limit + 1):
            found.append(entry | {"namespace": archive.namespace} if everywhere or output == "csv" else entry)
    found.sort(key=lambda entry: (datetime.fromisoformat(entry["ended"]), entry["uid"]), reverse=True)
    left_out = found[limit] if limit and found[limit:] else None
    if is_export:
        start = {"after": left_out["ended"], "after_uid": left_out["uid"]} if left_out else {}
        await _export(archives, query | start)
    elif found or output:
        history_tables.print_entries(found[:limit][::-1], output, with_tasks=bool(query["host"]))
    else:
        where = "any namespace" if everywhere else f"the namespace '{session.namespace}'"
        print_stderr(f"nothing in the history of {where}{' matches' if any(query.values()) else ''}")
    if left_out:
        print_stderr(f"these are the latest {limit}; --since or --limit 0 shows more")


async def _export(archives: "list[Archive]", query: dict[str, Any]) -> None:
    from troupe_core.client.history_export import export_csv
    from troupe_core.kube.client import ApiError

    try:
        async for text in export_csv(archives, query):
            # The file is UTF-8 whatever the locale. It has no control characters.
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
    except ApiError as error:
        raise CommandError(f"the export is incomplete: {error}") from None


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
