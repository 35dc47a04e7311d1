"""Turns checkpoint records into bytes and back, with Python's pickle format.

Only pickle keeps the marks with which Ansible tells templates from data, and vaults from plain text. Those marks are
Ansible's internal classes, so each record names the version of ansible-core that wrote it. Only a playbook's own
process ever unpickles a record.
"""

import copyreg
import io
import itertools
import os
import pickle
import pickletools
from typing import IO, Any, NamedTuple, Self

from troupe_engine.checkpoints.records import Record
from troupe_engine.versions.installed import VERSION
from troupe_engine.versions.templating import omit_token

MAX_RECORD_BYTES = 8 * 2**20
FORMAT = "1"
ANSIBLE_VERSION = [*map(str, VERSION)]


class RunValues(NamedTuple):
    """The values that belong to one run. A record leaves them out, and the run that reads it fills in its own."""

    workspace: str
    omit: str | None = None
    """The value of `omit`, where that is a random string."""
    vault: Any = None
    """Ansible's `VaultLib`, which holds the vault passwords. An encrypted value may refer to it."""

    @classmethod
    def of(cls, workspace: str, variable_manager: Any) -> Self:
        return cls(workspace, omit_token(variable_manager), variable_manager._loader._vault)


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], run: RunValues) -> None:
        self.run = run
        self.dispatch_table = copyreg.dispatch_table | ({type(run.vault): _without_passwords} if run.vault else {})
        super().__init__(file)


def _without_passwords(vault: Any) -> tuple[Any, ...]:
    return type(vault), ()


class _RelocatingPickler(_Pickler):
    """Splits strings into a tuple at `omit`, and into a list at the workspace's path."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is not str:
            return None
        if self.run.omit and self.run.omit in value:
            return tuple(value.split(self.run.omit))
        return value.split(self.run.workspace) if self.run.workspace in value else None


def serialize(record: Record, run: RunValues) -> bytes:
    """Returns no bytes if the record is too large or cannot be pickled. The receiver then counts it as lost."""

    def dump(pickler: type[_Pickler]) -> bytes:
        pickler(buffer := io.BytesIO(), run).dump(([FORMAT, *ANSIBLE_VERSION], record))
        return buffer.getvalue()

    try:
        content = dump(_Pickler)
        # The relocating pickler is much slower, so it is used only if it has something to do.
        if any(text and os.fsencode(text) in content for text in (run.workspace, run.omit)):
            content = dump(_RelocatingPickler)
    except Exception:  # A plugin may put any object into a result.
        return b""
    return content if len(content) <= MAX_RECORD_BYTES else b""


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], run: RunValues) -> None:
        super().__init__(file)
        self.run = run

    def persistent_load(self, parts: Any) -> str:
        return ((self.run.omit or "") if isinstance(parts, tuple) else self.run.workspace).join(parts)

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return (lambda: self.run.vault) if found is type(self.run.vault) else found


class _Placeholder(str):
    """Stands for any object of another version of Ansible. It keeps the text of a string, and nothing else."""

    def __new__(cls, first: Any = None, *_: Any, **__: Any) -> Self:
        return super().__new__(cls, first if isinstance(first, str) else "")

    def __call__(self, *arguments: Any) -> "_Placeholder":
        return _Placeholder(*arguments)

    def _ignore(self, *_: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = _ignore


class _OtherVersionUnpickler(_Unpickler):
    """Loads no class, since the classes that a record names may be gone or have another meaning."""

    def find_class(self, module: str, name: str) -> Any:
        return _Placeholder


def read_record(file: IO[bytes], run: RunValues) -> tuple[Record, str | None]:
    """Returns the next record, and the version of ansible-core that wrote it if that is not the installed one.

    Another version's record has lost its marks, so only its names and flags may be used, and never its variables.
    """
    start, texts = file.tell(), (text for _, text, _ in pickletools.genops(file) if isinstance(text, str))
    its_format, *version = itertools.islice(texts, 3)
    if its_format != FORMAT:
        raise ValueError("the checkpoint is from a later release of Troupe")
    file.seek(start)
    if version == ANSIBLE_VERSION:
        return _Unpickler(file, run).load()[1], None
    return _OtherVersionUnpickler(file, run).load()[1], ".".join(version)
