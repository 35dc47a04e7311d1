"""`troupe artifacts`, which lists and downloads the files that a playbook has left in the folder `troupe_artifacts`."""

import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

import click

from troupe_cli import render
from troupe_cli.errors import CommandError
from troupe_cli.options import Session, get_target_or_archived, output_option, target_argument, with_session
from troupe_cli.terminal import print_stderr

if TYPE_CHECKING:
    from troupe_cli.artifact_files import RemoteFile
    from troupe_core.client.logs import LogSource
    from troupe_core.client.session import Execution


@click.command("artifacts")
@target_argument
@click.argument("patterns", nargs=-1, metavar="[PATH]...")
@click.option(
    "-d",
    "--download",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save the files in this folder, instead of listing them.",
)
@click.option("--force", is_flag=True, help="Replace files that exist in that folder.")
@click.option("--step", help="Only this step of a Launch, or the steps of this nested workflow.")
@output_option
@with_session
async def command(
    session: Session,
    target: str,
    patterns: tuple[str, ...],
    folder: Path | None,
    force: bool,
    step: str | None,
    output: str | None,
) -> None:
    """List or download the files that a Job or Launch has left.

    A playbook leaves them in the folder that the variable troupe_artifacts names. PATH selects some of them, and may
    have wildcards, as in '*.csv'.
    """
    from troupe_cli import artifact_files

    if force and not folder:
        raise click.UsageError("--force is for --download")
    if output and folder:
        raise click.UsageError("--output is for the list, and not for --download")
    found = await get_target_or_archived(session, target)
    if not found.is_final:
        print_stderr(f"{render.format_target(found)} has not ended, and each run stores its files when it ends")
    files = _select(await _list_files(session, found, step), patterns)
    if output:
        render.print_resource({"artifacts": [file.describe() for file in files]}, output)
    elif not files:
        print_stderr(f"{render.format_target(found)} has no artifacts")
    elif folder:
        await artifact_files.download_all(session, files, folder, force=force)
    else:
        _print_list(files)


async def _list_files(session: Session, found: "Execution", step: str | None) -> "list[RemoteFile]":
    from troupe_cli.artifact_files import RemoteFile
    from troupe_cli.launches import steps
    from troupe_core.api.job import Job
    from troupe_core.client import artifacts, logs, step_tree

    files: list[RemoteFile] = []

    async def add(source: "LogSource") -> None:
        job = await logs.authorize(session, source)
        name = source.step if isinstance(source, logs.StepLog) else None
        # Each step of a workflow gets a folder, because two steps may leave the same name.
        prefix = (
            f"{name}/" if not isinstance(found, Job) and step_tree.has_several_steps(found) and name != step else ""
        )
        files.extend(
            RemoteFile(prefix + one["path"], name, job, one) for one in await artifacts.list_artifacts(session, job)
        )

    if isinstance(found, Job):
        if step:
            raise click.UsageError("--step is for a Launch")
        if found.log:
            await add(found)
        return files
    if step:
        steps.get_step(found, step)  # This raises an error that lists the steps, if none has the name.
    for one in (one for one in found.steps if step_tree.is_part_of(found, one, step)):
        for source in logs.step_logs(found, one):
            if not source.is_preview:
                await steps.read_if_kept(add, source)
    return files


def _select(files: "list[RemoteFile]", patterns: tuple[str, ...]) -> "list[RemoteFile]":
    """Returns the files that match a pattern, or that are in a folder which does."""
    paths, selected = [file.path for file in files], set[str]()
    for pattern in patterns:
        matches = [pattern] if pattern in paths else fnmatch.filter(paths, pattern)
        if not (matches := matches + fnmatch.filter(paths, f"{pattern.rstrip('/')}/*")):
            raise CommandError(f"no artifact matches '{pattern}'; without PATH, the command lists them all")
        selected.update(matches)
    return [file for file in files if file.path in selected or not patterns]


def _format_bytes(size: int) -> str:
    if size < 2**10:
        return f"{size} B"
    return f"{size / 2**10:.1f} KiB" if size < 2**20 else f"{size / 2**20:.1f} MiB"


def _print_list(files: "list[RemoteFile]") -> None:
    rows = [
        (file.path, _format_bytes(file.artifact["size"]), file.artifact["slice"] or None, file.artifact["attempt"])
        for file in files
    ]
    render.print_table(("PATH", "SIZE", "SLICE", "ATTEMPT"), rows)
