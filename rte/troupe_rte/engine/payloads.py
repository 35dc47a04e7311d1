"""Spares each run the scanning and compressing of Ansible's own modules, which costs it 0.1 s for each that it uses.

What is kept follows from a file's content alone and is looked up by it. It lives in the warm server's memory, so a
run can read its own copy and can change nobody else's.
"""

import ast
import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from troupe_rte.engine.patching import Wrapper, around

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
    return None if "embed" in text or b"METADATA" in source else text.encode()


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


def install() -> None:
    from ansible.executor import module_common

    @around(module_common, "_compile_module_ast")
    def _(parse: Wrapper, name: str, source: bytes | str) -> Any:
        return parse(name, _imports.get(_key(source), source))

    located: dict[object, tuple[bool, dict[str, Any]]] = {}

    # For one module, Ansible searches for and reads each support file as often as something imports it.
    @around(module_common.LegacyModuleUtilLocator, "_find_module")
    def _(find: Wrapper, locator: Any, name_parts: tuple[str, ...]) -> bool:
        if (key := (*name_parts, *locator._mu_paths)) not in located:
            before = dict(vars(locator))
            found = find(locator, name_parts)
            located[key] = (
                found,
                {name: value for name, value in vars(locator).items() if before.get(name) is not value},
            )
        vars(locator).update(located[key][1])
        return located[key][0]

    @around(module_common, "recursive_finder")
    def _(find: Wrapper, *args: Any, **kwargs: Any) -> Any:
        located.clear()
        internals: Any = zipfile
        usual = internals._get_compressor
        internals._get_compressor = lambda kind, level: (
            Compressor() if (kind, level) == (zipfile.ZIP_DEFLATED, None) else usual(kind, level)
        )
        try:
            return find(*args, **kwargs)
        finally:
            internals._get_compressor = usual
