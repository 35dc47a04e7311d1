"""Writes the export for auditors as CSV, for `troupe history -o csv` and the console's button.

It holds one page of rows at a time, so an archive of any size can be exported.
"""

import re
from collections.abc import AsyncIterator, Iterable, Iterator

from troupe_core.api.resource import Body
from troupe_core.client.archive import Archive
from troupe_core.protocol.history_export import SEPARATOR, ExportRow
from troupe_core.values.spreadsheets import MAX_CELL_CHARS, format_csv, split_cell

COLUMNS = [*ExportRow.__annotations__]
# A row that continues another repeats only these, so that sums and counts of names stay right.
REPEATED_COLUMNS = ("namespace", "kind", "name", "ended", "uid")
# Without line breaks, each row is one line. Bidirectional controls could make a cell show another text than it has.
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


async def export_csv(archives: Iterable[Archive], query: Body) -> AsyncIterator[str]:
    """Yields the file in pieces. The first piece comes only once the operator has answered."""
    unsent = format_csv([COLUMNS])
    for archive in archives:
        following: Body | None = query
        while following is not None:
            page = await archive.query_endpoint("export", following)
            rows = (part for row in page["rows"] for part in _split_row(row | {"namespace": archive.namespace}))
            yield unsent + format_csv(map(row.get, COLUMNS) for row in rows)
            unsent, following = "", page["next"]
    yield unsent


def _split_row(row: Body) -> Iterator[Body]:
    """Yields the row, and further rows with the rest of each text that is too long for a spreadsheet's cell."""
    parts = {}
    for name, text in row.items():
        if isinstance(text, str):
            if not text.isprintable():
                row[name] = text = CONTROLS.sub(" ", text)
            if len(text) > MAX_CELL_CHARS:
                parts[name] = split_cell(text, SEPARATOR)
    for index in range(max(map(len, parts.values()), default=1)):
        shared = {name: row[name] for name in REPEATED_COLUMNS} if index else row
        yield shared | {name: texts[index] for name, texts in parts.items() if index < len(texts)} | {"part": index + 1}
