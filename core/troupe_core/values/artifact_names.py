"""The rules for the names of artifacts, which are the files that a playbook leaves in the folder `troupe_artifacts`.

A name is the file's path within that folder. Several runs of one Job may leave the same name, so readers get a `path`
for each artifact that is unique within its Job.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# A backslash separates folders on Windows, and the other characters could hide or reorder a part of the name.
FORBIDDEN_CHARACTERS = re.compile("[\\\\\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A file system allows 255 bytes in a file's name. These limits leave room for the labels that make a name unique.
MAX_STEM_BYTES, MAX_EXTENSION_BYTES = 160, 30


class RunFile(NamedTuple):
    """An artifact's name, and the run that left it."""

    name: str
    slice: int
    attempt: int


def find_name_problem(name: str) -> str | None:
    """Returns why a file cannot safely be saved under this relative path, or None if it can."""
    if FORBIDDEN_CHARACTERS.search(name):
        return "its name has a control character or a backslash, or is not UTF-8"
    if any(part in ("", ".", "..") for part in name.split("/")):
        return "its name is not a path within the folder"
    return None


def assign_paths(files: Sequence[RunFile]) -> list[str]:
    """Returns a path for each file, such that all of them can be saved in one folder.

    A file's path is its name if possible. If several slices have left the name, each gets a label, as in
    `report.slice-2.csv`. So does the file of an attempt that a later one has replaced, as in `report.attempt-1.csv`.
    """
    latest_attempts: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for file in files:
        by_slice = latest_attempts[file.name]
        by_slice[file.slice] = max(file.attempt, by_slice.get(file.slice, 0))
    folders = {folder for name in latest_attempts for folder in _folders_of(name)}
    reserved, used, paths = folders | latest_attempts.keys(), set(folders), []
    for position, file in enumerate(files, 1):
        by_slice = latest_attempts[file.name]
        labels = [f"slice-{file.slice}"] * (len(by_slice) > 1)
        labels += [f"attempt-{file.attempt}"] * (file.attempt < by_slice[file.slice])
        path, number = _add_labels(file.name, labels), position
        while path in used or (path != file.name and path in reserved):
            path, number = _add_labels(file.name, [*labels, str(number)]), number + len(files)
        used.add(path)
        paths.append(path)
    return paths


def _folders_of(name: str) -> Iterator[str]:
    while name := posixpath.dirname(name):
        yield name


def _add_labels(name: str, labels: list[str]) -> str:
    """Puts the labels before the extension, so that the file still opens in the same program."""
    if not labels:
        return name
    folder, base = posixpath.split(name)
    found = re.search(rf"(?<=.)(\.tar)?\.[A-Za-z0-9]{{1,{MAX_EXTENSION_BYTES}}}\Z", base)
    extension = found[0] if found else ""
    stem = base.removesuffix(extension).encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    return posixpath.join(folder, ".".join([stem, *labels]) + extension)
