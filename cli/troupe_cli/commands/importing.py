"""`troupe import awx`."""

import re
from collections import Counter
from pathlib import Path

import click

from troupe_cli.terminal import note, say


@click.group("import")
def command() -> None:
    """Turn what another system has into manifests."""


@command.command()
@click.argument("paths", nargs=-1, required=True, metavar="FILE...", type=click.Path(exists=True, path_type=Path))
@click.option(
    "-d",
    "--directory",
    required=True,
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write.",
)
@click.option("-n", "--namespace", help="One namespace for all; by default, one for each organisation.")
@click.option("-e", "--extra-vars", multiple=True, metavar="NAME=VALUE", help="A variable for Jinja in config as code.")
@click.option("--group-prefix", default="oidc:", show_default=True, help="Goes before a team's name to make a group's.")
@click.option("--replace", is_flag=True, help="Replace an earlier import in that folder, except its Secrets.")
def awx(
    paths: tuple[Path, ...],
    directory: Path,
    namespace: str | None,
    extra_vars: tuple[str, ...],
    group_prefix: str,
    replace: bool,
) -> None:
    """Convert `awx export` files, as JSON or YAML, and those of the infra.aap_configuration collection.

    A folder stands for the YAML and JSON files in it. It needs no cluster, and copies no secret.
    FOLDER/report.md says what has come over, what to fill in, and what has not and why.
    """
    from troupe_cli.awx import converting, report, writing
    from troupe_cli.awx.catalog import Catalog
    from troupe_core.values.wording import counted, some_of

    namespace = namespace or click.get_current_context().meta.get("troupe.namespace")
    if namespace is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
        raise click.UsageError(f"'{namespace}' cannot be a namespace's name")
    if not all("=" in pair for pair in extra_vars):
        raise click.UsageError("write -e NAME=VALUE")
    out = converting.convert(Catalog(paths, dict(pair.split("=", 1) for pair in extra_vars)), namespace, group_prefix)
    if kept := writing.write(writing.files_of(out), directory, replace=replace):
        note(f"left as they are: {some_of(kept, 5)}")
    states = Counter(map(report.state_of, report.listed(out)))
    folders = Counter(manifest.path.partition("/")[0] for manifest in out.manifests.values())
    came, left, held = (states[state] for state in report.STATES)
    written = (counted(folders[f"{thing.lower()}s"], thing) for thing in ("manifest", "Secret", "draft"))
    say(f"Of {counted(states.total(), 'object')}, {came} came over, {held} did not, and {left} are left out.")
    say(f"Wrote {', '.join(written)}. Read {directory / 'report.md'} next.")
