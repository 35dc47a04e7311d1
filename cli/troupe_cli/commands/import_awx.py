"""`troupe import awx`, which checks its arguments, calls the importer in `troupe_cli.awx` and prints a summary."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import click

from troupe_cli.terminal import print_line, print_stderr

FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group("import")
def command() -> None:
    """Convert another system's configuration into manifests."""


@command.command()
@click.argument("paths", nargs=-1, required=True, metavar="FILE...", type=click.Path(exists=True, path_type=Path))
@click.option("-d", "--directory", required=True, metavar="FOLDER", type=FOLDER, help="The folder to write to.")
@click.option("-n", "--namespace", help="Put everything in this namespace, not in one for each organisation.")
@click.option("-e", "--extra-vars", multiple=True, metavar="NAME=VALUE", help="A variable for Jinja in config as code.")
@click.option("--group-prefix", default="oidc:", show_default=True, help="The prefix of a team's RBAC group.")
@click.option("--replace", is_flag=True, help="Replace an earlier import in that folder, except its Secrets.")
def awx(paths: tuple[Path, ...], directory: Path, extra_vars: tuple[str, ...], **flags: Any) -> None:
    """Convert `awx export` files, as JSON or YAML, and those of the infra.aap_configuration collection.

    A FILE may be a folder of YAML and JSON files. The import needs no cluster, and copies no secret.
    FOLDER/report.md says what was imported, what you must fill in, and what was not imported and why.
    """
    from troupe_cli.awx import convert, files, report
    from troupe_cli.awx.catalog import Catalog
    from troupe_core.values.phrases import counted, some_of

    namespace = flags["namespace"] or click.get_current_context().meta.get("troupe.namespace")
    if namespace is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
        raise click.UsageError(f"'{namespace}' is not a valid name for a namespace")
    if not all("=" in pair for pair in extra_vars):
        raise click.UsageError("write -e NAME=VALUE")
    catalog = Catalog(paths, dict(pair.split("=", 1) for pair in extra_vars))
    out = convert.convert(catalog, namespace, flags["group_prefix"])
    if kept := files.write_files(files.render_files(out), directory, replace=flags["replace"]):
        print_stderr(f"kept these existing Secrets unchanged: {some_of(kept, 5)}")
    states = Counter(map(report.state_of, report.listed_objects(out)))
    folders = Counter(manifest.path.partition("/")[0] for manifest in out.manifests.values())
    imported, left_out, failed = (states[state] for state in report.STATES)
    written = (counted(folders[f"{thing.lower()}s"], thing) for thing in ("manifest", "Secret", "draft"))
    print_line(f"{counted(states.total(), 'object')}: {imported} imported, {failed} not imported, {left_out} left out.")
    print_line(f"Wrote {', '.join(written)}. Read {directory / 'report.md'} next.")
