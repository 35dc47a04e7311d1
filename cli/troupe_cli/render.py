"""Formats and prints what the commands show: tables, times, phases, and resources as JSON or YAML."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from troupe_cli.terminal import COLOUR, colourize, print_line, write
from troupe_core import ABORTED_BY, CONTINUED_BY, CREATED_BY, RESUMED_BY
from troupe_core.api.states import Phase
from troupe_core.values.durations import format_duration

if TYPE_CHECKING:
    from troupe_core.api.resource import Body
    from troupe_core.client.session import Execution

PHASE_COLOURS: dict[str, str] = {
    Phase.SUCCEEDED: "green",
    Phase.FAILED: "red",
    Phase.ABANDONED: "red",
    Phase.ABORTED: "yellow",
    Phase.RUNNING: "blue",
}
BAR_WIDTH = 30
# This is shown in place of the status message until the operator has written one.
NO_STATUS_YET = "no status yet; the operator may not be running"


def _format_cell(value: object) -> str:
    return "-" if value in (None, "") else " ".join(str(value).split())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, with "-" for an empty cell. Colour codes do not count towards a cell's width."""

    def width(cell: str) -> int:
        return len(re.sub(COLOUR, "", cell))

    def pad(cell: str, column_width: int) -> str:
        return cell + " " * (column_width - width(cell))

    cells = [[*map(_format_cell, row)] for row in (header, *rows) if row]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    write("".join("   ".join(map(pad, row, widths)).rstrip() + "\n" for row in cells))


def format_time(when: datetime | None) -> str | None:
    return f"{when:%Y-%m-%dT%H:%M:%SZ}" if when else None


def format_elapsed(start: datetime | None, end: datetime | None = None) -> str | None:
    """Format the time from `start` until `end`, or until now."""
    return format_duration(((end or datetime.now(UTC)) - start).total_seconds()) if start else None


def format_phase(name: str | None) -> str:
    """Format a phase in its colour. A resource that has no phase yet counts as Pending."""
    return colourize(name or Phase.PENDING, PHASE_COLOURS.get(name or Phase.PENDING))


def format_progress_bar(done: int, total: int) -> str:
    filled = BAR_WIDTH * done // total
    return f"[{colourize('#' * filled, 'green')}{'.' * (BAR_WIDTH - filled)}] {done}/{total}"


def fit_to_terminal(message: str | None, beside: int) -> str:
    """Shorten a message to fit a table's last column, when the other columns take `beside` characters.

    Output to a pipe is never shortened.
    """
    column_width, message = max(shutil.get_terminal_size().columns - beside, 30), message or ""
    return f"{message[: column_width - 3]}..." if sys.stdout.isatty() and len(message) > column_width else message


def print_fields(fields: dict[str, object]) -> None:
    """Print a `Name: value` line for each field that has a value."""
    print_table((), ((f"{name}:", value) for name, value in fields.items() if value))


def user_fields(one: "Execution") -> dict[str, object]:
    """Return who created, resumed, continued and aborted a Job or a Launch, as labelled fields to print."""
    annotations = {
        "Created by": CREATED_BY,
        "Resumed by": RESUMED_BY,
        "Continued by": CONTINUED_BY,
        "Aborted by": ABORTED_BY,
    }
    return {label: one.metadata.annotations.get(key) for label, key in annotations.items()}


def format_target(one: "Execution") -> str:
    """Return the name as the commands take it: `NAME` for a Job, and `launch/NAME` for a Launch."""
    return one.name if one.kind == "Job" else f"launch/{one.name}"


def began_at(one: "Execution") -> datetime | None:
    """Return when a Job or a Launch began, if it has. The wait for its `startAt`, which may be weeks, is left out."""
    start = one.status.start_time
    if not (start and (start_at := one.spec.start_at)):
        return start
    return max(start, start_at) if start_at <= (one.status.completion_time or datetime.now(UTC)) else None


def format_result(one: "Execution") -> str:
    """Format the line that reports how a Job or a Launch has ended."""
    took = format_elapsed(began_at(one), one.status.completion_time)
    after = f" after {took}" if took else ""
    return f"{format_target(one)}: {format_phase(one.status.phase)}{after}: {one.status.message}"


def print_resource(body: "Body", form: str) -> None:
    """Print a resource as "json" or "yaml". As kubectl does, leave out `managedFields`."""
    for item in body.get("items", [body]):
        item.get("metadata", {}).pop("managedFields", None)
    if form == "json":
        print_line(json.dumps(body, indent=2))
        return
    # PyYAML is slow to import, and `--help` does not need it.
    import yaml

    class Dumper(yaml.SafeDumper):
        """A subclass of its own, so that the representer for multi-line strings changes no other dumper."""

    def text(dumper: Dumper, value: str) -> Any:
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style="|" if "\n" in value else None)

    Dumper.add_representer(str, text)
    write(yaml.dump(body, Dumper=Dumper, sort_keys=False, width=1000))


def print_resources(items: "list[Body]", form: str) -> None:
    """Print several resources as a Kubernetes `List`."""
    print_resource({"apiVersion": "v1", "kind": "List", "items": items}, form)
