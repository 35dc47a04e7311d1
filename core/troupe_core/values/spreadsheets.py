"""Writes CSV that a spreadsheet shows as it is, without running any of its text as a formula."""

import csv
import io
import re
from collections.abc import Iterable

# Without this at the start of a file, Excel reads UTF-8 as the system's legacy encoding. A script would take it for
# part of the first column's name, so only the console's download has it.
BYTE_ORDER_MARK = "\ufeff"
# Excel holds 32,767 UTF-16 units in a cell. A character takes up to two, and so does a semicolon that gets escaped.
MAX_CELL_CHARS = 16_000
# In East Asian locales, the full-width forms of the signs start a formula too.
FORMULA_SIGN = r"[-=+@\uff0d\uff1d\uff0b\uff20]"
FORMULA = re.compile(rf"[\t\r]|\s*{FORMULA_SIGN}")
# In many countries a spreadsheet splits at semicolons, and then ignores quotes that do not start a cell.
FORMULA_AFTER_SEMICOLON = re.compile(rf';(?=[\s"]*{FORMULA_SIGN})')


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Returns one line for each row. Text that starts like a formula gets an apostrophe in front."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow([f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row])
    return FORMULA_AFTER_SEMICOLON.sub(";'", text.getvalue())


def split_cell(text: str, separator: str) -> list[str]:
    """Splits a text into parts that each fit into a cell, if possible just after a separator."""
    parts, start = [], 0
    while len(text) - start > MAX_CELL_CHARS:
        found = text.rfind(separator, start, start + MAX_CELL_CHARS)
        end = found + len(separator) if found >= 0 else start + MAX_CELL_CHARS
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]
