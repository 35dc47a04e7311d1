"""Tables, ages and resources as text."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from troupe_cli.terminal import COLOUR, paint, say, write
from troupe_core import ABORTED_BY, CREATED_BY, RESUMED_BY
from troupe_core.api.states import Phase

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


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    def width(cell: str) -> int:
        return len(re.sub(COLOUR, "", cell))

    cells = [
        [" ".join(str("-" if value in (None, "") else value).split()) for value in row]
        for row in (header, *rows)
        if row
    ]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    lines = (
        "   ".join(cell + " " * (room - width(cell)) for cell, room in zip(row, widths, strict=True)) for row in cells
    )
    write("".join(f"{indent}{line.rstrip()}\n" for line in lines))


def moment(when: datetime | None) -> str | None:
    return f"{when:%Y-%m-%dT%H:%M:%SZ}" if when else None


def span(start: datetime | None, end: datetime | None = None) -> str | None:
    """From start to end, or to now, in its two largest units."""
    if not start:
        return None
    seconds = max(int(((end or datetime.now(UTC)) - start).total_seconds()), 0)
    for unit, size, smaller, smaller_size in (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if seconds >= size:
            rest = seconds % size // smaller_size
            return f"{seconds // size}{unit}" + (f"{rest}{smaller}" if rest and seconds < 10 * size else "")
    return f"{seconds}s"


def phase(name: str | None) -> str:
    return paint(name or Phase.PENDING, PHASE_COLOURS.get(name or Phase.PENDING))


def bar(done: int, total: int) -> str:
    filled = BAR_WIDTH * done // total
    return f"[{paint('#' * filled, 'green')}{'.' * (BAR_WIDTH - filled)}] {done}/{total}"


def fitted(message: str | None, beside: int) -> str:
    """For a table's last column, when the others take so many characters."""
    room, message = max(shutil.get_terminal_size().columns - beside, 30), message or ""
    return f"{message[: room - 3]}..." if sys.stdout.isatty() and len(message) > room else message


def facts(known: dict[str, object]) -> None:
    table((), ((f"{name}:", value) for name, value in known.items() if value))


def names_on(one: "Execution") -> dict[str, object]:
    deeds = {"Created by": CREATED_BY, "Resumed by": RESUMED_BY, "Aborted by": ABORTED_BY}
    return {deed: one.metadata.annotations.get(key) for deed, key in deeds.items()}


def reference(one: "Execution") -> str:
    """As commands take it."""
    return one.name if one.kind == "Job" else f"launch/{one.name}"


def ending(one: "Execution") -> str:
    took = span(one.status.start_time, one.status.completion_time)
    return f"{reference(one)}: {phase(one.status.phase)}{f' after {took}' if took else ''}: {one.status.message}"


def resource(body: "Body", form: str) -> None:
    for item in body.get("items", [body]):
        item.get("metadata", {}).pop("managedFields", None)
    if form == "json":
        say(json.dumps(body, indent=2))
        return
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    def text(dumper: Dumper, value: str) -> Any:
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style="|" if "\n" in value else None)

    Dumper.add_representer(str, text)
    write(yaml.dump(body, Dumper=Dumper, sort_keys=False, width=1000))


def resources(items: "list[Body]", form: str) -> None:
    resource({"apiVersion": "v1", "kind": "List", "items": items}, form)
