"""Spares each run the scanning and compressing of Ansible's own modules, which costs it 0.1 s for each that it uses.

What is kept follows from the content of Ansible's own files and is looked up by it. It lives in the warm server's
memory, so a run can read its own copy and can change nobody else's.
"""

import ast
import copy
import hashlib
import inspect
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from troupe_rte.engine.patches.patching import Wrapper, around

METADATA = re.compile(rb"\bMETADATA\b")
_base: dict[str, bytes] = {}
_imports: dict[bytes, bytes] = {}
_deflated: dict[bytes, bytes] = {}


def _key(source: bytes | str) -> bytes:
    return hashlib.sha256(source.encode() if isinstance(source, str) else source).digest()


def _deflate(data: bytes) -> bytes:
    return zlib.compress(data, wbits=-15)


def _nested_imports(node: ast.AST) -> Iterator[ast.stmt]:
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from [child] if isinstance(child, ast.Import | ast.ImportFrom) else _nested_imports(child)


def imports_only(source: bytes) -> bytes | None:
    """A file with the same imports, those at the top level still there. None if Ansible reads more than imports."""
    tree = ast.parse(source)
    lines = []
    for node in _nested_imports(tree):
        lines.append(("" if node in tree.body else "if 0: ") + ast.unparse(node))
    text = "\n".join(lines)
    return None if "embed" in text or METADATA.search(source) else text.encode()


def learn() -> Iterator[None]:
    """One file for each step, so that the server can do this between requests."""
    import ansible

    root = Path(ansible.__path__[0])
    for path in (*(root / "module_utils").rglob("*.py"), *(root / "modules").glob("*.py")):
        source = path.read_bytes()
        _deflated[_key(source)] = _deflate(source)
        if (reduced := imports_only(source)) is not None:
            _imports[_key(source)] = reduced
        yield


class Compressor:
    def __init__(self) -> None:
        self._data = b""

    def compress(self, data: bytes) -> bytes:
        self._data += data
        return b""

    def flush(self) -> bytes:
        return _deflated.get(_key(self._data)) or _deflate(self._data)


def find_base() -> dict[str, bytes]:
    """The support files that every module gets. This reads Ansible's configuration."""
    from ansible.executor import module_common

    extensions = module_common._builder.ExtensionManager()
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        module_common.recursive_finder("empty", "ansible.modules.empty", b"", archive, datetime.now(), extensions)
        base = {name: archive.read(name) for name in archive.namelist()}
    return {} if _may_be_replaced(module_common, base) else base


def keep_base(files: dict[str, bytes]) -> None:
    _base.update(files)
    _deflated.update({_key(source): _deflate(source) for source in files.values()})


def _may_be_replaced(finder: Any, base: dict[str, bytes]) -> bool:
    """Whether the module_utils of a project, a role or the machine use a name that the base does."""
    folders = set(finder.module_utils_loader._get_paths(subdirs=False)) - {os.path.normpath(finder._MODULE_UTILS_PATH)}
    theirs = {name.partition(".")[0] for folder in filter(os.path.isdir, folders) for name in os.listdir(folder)}
    ours = {re.split("[/.]", name.removeprefix("ansible/module_utils/"))[0] for name in base}
    return bool(theirs & ours - {"__init__"})


def _has_usual_base(finder: Any, given: dict[str, Any]) -> bool:
    asks_for_others = METADATA.search(given["module_data"]) or given["extension_manager"].module_names
    names_each_file = finder.display.verbosity >= 5
    return not (asks_for_others or names_each_file or _may_be_replaced(finder, _base))


def install() -> None:
    from ansible.executor import module_common

    signature = inspect.signature(module_common.recursive_finder)
    settled: dict[str, bytes] = {}

    @around(module_common, "_compile_module_ast")
    def _(parse: Wrapper, name: str, source: bytes | str) -> Any:
        # All that a file of the base imports is in the base, so the search need not go through it.
        path = name.replace(".", "/")
        is_settled = source in (settled.get(f"{path}.py"), settled.get(f"{path}/__init__.py"))
        return parse(name, b"" if is_settled else _imports.get(_key(source), source))

    @around(module_common, "recursive_finder")
    def _(find: Wrapper, *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        archive: zipfile.ZipFile = given["zf"]
        settled.clear()
        settled.update(_base if _has_usual_base(module_common, given) else {})

        # For a file that a module embeds, Ansible writes an empty stand-in for each package that it has not met.
        @around(archive, "writestr")
        def _(write: Wrapper, entry: zipfile.ZipInfo, data: bytes) -> None:
            write(entry, settled.get(entry.filename, data))

        internals: Any = zipfile
        usual = internals._get_compressor
        internals._get_compressor = lambda kind, level: (
            Compressor() if (kind, level) == (zipfile.ZIP_DEFLATED, None) else usual(kind, level)
        )
        try:
            metadata = find(*args, **kwargs)
            for name in sorted(settled.keys() - set(archive.namelist())):
                entry = copy.copy(archive.filelist[0])
                entry.filename = name
                archive.writestr(entry, settled[name])
            return metadata
        finally:
            internals._get_compressor = usual
