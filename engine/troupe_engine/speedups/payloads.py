"""Speeds up the building of module payloads, the zip archives that Ansible sends to a host to run a module.

For each module that a run uses, Ansible parses the module and every `module_utils` file that it reaches, only to find
their imports. That takes about 0.1 s. Two caches avoid most of it. The "base" holds the files that every payload
contains, which need no scan at all. For Ansible's other files, the parser is given just the import statements.

Both caches are filled in the warm server, from which every run is forked, so no run can change another's copy. They
apply only to files whose content is identical to Ansible's own.
"""

import ast
import copy
import hashlib
import inspect
import io
import os
import re
import zipfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around

METADATA = re.compile(rb"\bMETADATA\b")
_base: dict[str, bytes] = {}
"""The content of each file that every payload contains, by its path in the archive."""
_imports: dict[bytes, bytes] = {}
"""The import statements of each of Ansible's files, by the digest of the file's content."""


def _digest(source: bytes | str) -> bytes:
    return hashlib.sha256(source.encode() if isinstance(source, str) else source).digest()


def _nested_imports(node: ast.AST) -> Iterator[ast.stmt]:
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from [child] if isinstance(child, ast.Import | ast.ImportFrom) else _nested_imports(child)


def imports_only(source: bytes) -> bytes | None:
    """Reduces a file to its imports, or returns None if Ansible reads more from it (METADATA or embedded files).

    A nested import stays nested, because Ansible treats those as optional.
    """
    tree = ast.parse(source)
    lines = []
    for node in _nested_imports(tree):
        lines.append(("" if node in tree.body else "if 0: ") + ast.unparse(node))
    text = "\n".join(lines)
    return None if "embed" in text or METADATA.search(source) else text.encode()


def precompute_imports() -> Iterator[None]:
    """Fills the cache of imports. It yields after each file, so that the warm server can start runs in between."""
    import ansible

    root = Path(ansible.__path__[0])
    for path in (*(root / "module_utils").rglob("*.py"), *(root / "modules").glob("*.py")):
        source = path.read_bytes()
        if (reduced := imports_only(source)) is not None:
            _imports[_digest(source)] = reduced
        yield


def find_base() -> dict[str, bytes]:
    """Returns the files that every payload contains, by building an empty module's. This reads Ansible's config."""
    from ansible.executor import module_common

    extensions = module_common._builder.ExtensionManager()
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        module_common.recursive_finder("empty", "ansible.modules.empty", b"", archive, datetime.now(), extensions)
        base = {name: archive.read(name) for name in archive.namelist()}
    return {} if _may_be_replaced(module_common, base) else base


def cache_base(files: dict[str, bytes]) -> None:
    _base.update(files)


def _may_be_replaced(finder: Any, base: dict[str, bytes]) -> bool:
    """Whether a `module_utils` folder of a project, a role or this machine could override one of the base files."""
    folders = set(finder.module_utils_loader._get_paths(subdirs=False)) - {os.path.normpath(finder._MODULE_UTILS_PATH)}
    custom_names = {name.partition(".")[0] for folder in filter(os.path.isdir, folders) for name in os.listdir(folder)}
    base_names = {re.split("[/.]", name.removeprefix("ansible/module_utils/"))[0] for name in base}
    return bool(custom_names & base_names - {"__init__"})


def _has_usual_base(finder: Any, arguments: dict[str, Any]) -> bool:
    """Whether the cached base fits this module, and -vvvvv does not expect a line for each scanned file."""
    asks_for_others = METADATA.search(arguments["module_data"]) or arguments["extension_manager"].module_names
    names_each_file = finder.display.verbosity >= 5
    return not (asks_for_others or names_each_file or _may_be_replaced(finder, _base))


def install() -> None:
    from ansible.executor import module_common

    signature = inspect.signature(module_common.recursive_finder)
    base_in_use: dict[str, bytes] = {}

    @around(module_common, "_compile_module_ast")
    def _(parse: Wrapper, name: str, source: bytes | str) -> Any:
        # Everything that a base file imports is in the base too, so Ansible can scan such a file as if it were empty.
        path = name.replace(".", "/")
        is_base_file = source in (base_in_use.get(f"{path}.py"), base_in_use.get(f"{path}/__init__.py"))
        return parse(name, b"" if is_base_file else _imports.get(_digest(source), source))

    @around(module_common, "recursive_finder")
    def _(find: Wrapper, *args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        archive: zipfile.ZipFile = arguments["zf"]
        base_in_use.clear()
        base_in_use.update(_base if _has_usual_base(module_common, arguments) else {})

        # For a file that a module embeds, Ansible writes an empty `__init__.py` for each package that the scan has not
        # reached. If that is a base file, write its real content instead.
        @around(archive, "writestr")
        def _(write: Wrapper, entry: zipfile.ZipInfo, data: bytes) -> None:
            write(entry, base_in_use.get(entry.filename, data))

        metadata = find(*args, **kwargs)
        # The scan has not gone through the base files, so add those that it did not reach.
        for name in sorted(base_in_use.keys() - set(archive.namelist())):
            entry = copy.copy(archive.filelist[0])
            entry.filename = name
            archive.writestr(entry, base_in_use[name])
        return metadata
