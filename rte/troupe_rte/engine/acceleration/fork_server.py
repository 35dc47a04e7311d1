"""Runs on a host: imports Ansible's module library once, and then runs each payload in a fork.

Whatever a module changes in its process, such as the umask, the environment or an import, ends with that fork.
`agent` sends this file as text to the host's Python, which may be 3.8.
"""

from __future__ import annotations

import _imp
import base64
import contextlib
import gc
import importlib
import io
import os
import pickle
import selectors
import signal
import site
import socket
import sys
import tempfile
import warnings
import zipfile
import zipimport
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

# Every payload imports this first, and it imports `basic`.
LOADER = "ansible.module_utils._internal._ansiballz._loader"
READ_AT_START = ("/etc/ld.so.cache", "/etc/localtime", "/etc/nsswitch.conf", "/usr/lib/locale")


class Library:
    """The modules that every payload has, imported from the first one. In a fork, this is an import hook."""

    def __init__(self, archive: bytes) -> None:
        with tempfile.NamedTemporaryFile(prefix="ansible_payload_", suffix=".zip") as file:
            file.write(archive)
            file.flush()
            self._path = file.name
            sys.path.insert(0, file.name)
            try:
                importlib.import_module(LOADER)
                is_whole = True
            except Exception:  # The payload then fails in the same way, and reports it.
                is_whole = False
            sys.path.remove(file.name)
        tempfile.tempdir = None  # Each module finds its own, since this one may be gone by then.
        names = [name for name in sys.modules if name.partition(".")[0] in ("ansible", "ansible_collections")]
        imported = {name: sys.modules.pop(name) for name in names}
        self._modules = imported if is_whole else {}
        files = (getattr(module, "__file__", None) or "" for module in self._modules.values())
        self.files = {path[len(self._path) + 1 :] for path in files if path.startswith(self._path)}
        self._checksums = self._checksums_in(archive)
        self._spec: ModuleSpec | None = None

    def _checksums_in(self, archive: bytes) -> dict[str, int]:
        entries = zipfile.ZipFile(io.BytesIO(archive)).infolist()
        return {entry.filename: entry.CRC for entry in entries if entry.filename in self.files}

    def matches(self, archive: bytes) -> bool:
        """A project's `module_utils` can replace any of these files."""
        return bool(self._modules) and self._checksums_in(archive) == self._checksums

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "ansible" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        self._spec = self._modules[spec.name].__spec__
        return self._modules[spec.name]

    def exec_module(self, package: ModuleType) -> None:
        """Points the modules at the archive that the payload has just written, where all further imports are."""
        sys.meta_path.remove(self)
        package.__spec__ = self._spec
        loaders: dict[str, Any] = {}
        for module in self._modules.values():
            spec, old = getattr(module, "__spec__", None), getattr(module, "__loader__", None)
            if spec and isinstance(old, zipimport.zipimporter) and old.archive == self._path:
                if old.prefix not in loaders:
                    loaders[old.prefix] = zipimport.zipimporter(os.path.join(sys.path[0], old.prefix))
                module.__loader__ = spec.loader = loaders[old.prefix]
                module.__file__ = spec.origin = str(module.__file__).replace(self._path, sys.path[0])
                if folders := vars(module).get("__path__"):
                    folders[:] = [folder.replace(self._path, sys.path[0]) for folder in folders]
        sys.modules.update(self._modules)


class CodeCache:
    """Compiles each file of a payload once. `zipimport` would compile each of them twice for every task."""

    def __init__(self) -> None:
        self._code: dict[bytes, CodeType] = {}
        vars(zipimport)["compile"] = self._compile

    def add(self, archive: bytes, skipped: set[str]) -> None:
        entries = zipfile.ZipFile(io.BytesIO(archive))
        for name in set(entries.namelist()) - skipped:
            # A file with a warning or an error is left to the fork, which reports it as plain Ansible does.
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("error")
                if (source := entries.read(name)) not in self._code:
                    self._code[source] = compile(source, name, "exec", dont_inherit=True)

    def _compile(self, source: bytes, path: str, *args: Any, **kwargs: Any) -> Any:
        if source not in self._code:
            self._code[source] = compile(source, path, *args, **kwargs)
        _imp._fix_co_filename(self._code[source], path)  # type: ignore[attr-defined]
        return self._code[source]


def _collect(child: int, pipes: list[int], channel: int) -> tuple[int, bytes, bytes]:
    output = {pipe: bytearray() for pipe in pipes}
    with selectors.DefaultSelector() as selector:
        for descriptor in (*pipes, channel):
            selector.register(descriptor, selectors.EVENT_READ)
        while len(selector.get_map()) > 1:
            for key, _ in selector.select():
                if key.fd == channel:  # The connection is gone, and its terminal would have sent this signal.
                    os.killpg(child, signal.SIGHUP)
                    os._exit(0)
                if data := os.read(key.fd, 2**16):
                    output[key.fd] += data
                else:
                    selector.unregister(key.fd)
                    os.close(key.fd)
    status = os.waitpid(child, 0)[1]
    code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return code, bytes(output[pipes[0]]), bytes(output[pipes[1]])


def _fork_for_each_payload(connection: socket.socket) -> bytes:
    """Returns only in a fork, with the payload that it is to run."""
    channel = connection.makefile("rwb")
    library, cache = None, CodeCache()
    uses_library: dict[bytes, bool] = {}
    reply: object = [*sys.path, site.getusersitepackages(), sys.executable, *READ_AT_START]
    while True:
        pickle.dump(reply, channel, protocol=4)
        channel.flush()
        try:
            head, encoded, tail = pickle.load(channel)
        except EOFError:
            os._exit(0)
        if encoded not in uses_library:
            archive = base64.b64decode(encoded)
            library = library or Library(archive)
            uses_library[encoded] = library.matches(archive)
            cache.add(archive, library.files if uses_library[encoded] else set())
            gc.freeze()  # A fork then has less to collect when it ends.
        pipes = os.pipe(), os.pipe()
        if not (child := os.fork()):
            os.setsid()
            channel.close()
            connection.close()
            for stream, (reading, writing) in enumerate(pipes, 1):
                os.dup2(writing, stream)
                os.close(reading)
                os.close(writing)
            if library and uses_library[encoded]:
                sys.meta_path.insert(0, library)
            return bytes(head + encoded + tail)
        for _, writing in pipes:
            os.close(writing)
        reply = _collect(child, [reading for reading, _ in pipes], connection.fileno())


def serve(descriptor: int) -> None:
    if os.fork():  # The shell must end, because `ps` shows its arguments and those hold the task's `environment`.
        os._exit(0)
    payload = _fork_for_each_payload(socket.socket(fileno=descriptor))
    exec(compile(payload, "<stdin>", "exec", dont_inherit=True), vars(sys.modules["__main__"]))
