"""Runs on a managed host for a Job with `accelerate`: imports Ansible's module_utils once, and forks for each task.

A payload is the script that Ansible builds for a task, with the module and its imports embedded as a zip archive. Each
payload runs unchanged in a fork. So whatever a module changes in its process, such as the umask or the environment,
ends with the task.

`agent` sends this file as source to the host's Python, which may be 3.8 with only the standard library.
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

# Every payload imports this module first, and it imports `module_utils.basic`.
LOADER = "ansible.module_utils._internal._ansiballz._loader"
# A process reads these only once, so the agent replaces this server when a task changes one of them.
READ_AT_START = ("/etc/ld.so.cache", "/etc/localtime", "/etc/nsswitch.conf", "/usr/lib/locale")


class PreloadedLibrary:
    """The Python modules that every payload contains, imported once from the first payload's archive.

    They are kept out of sys.modules. In a fork, this object is an import hook that puts them all back when the payload
    first imports `ansible`.
    """

    def __init__(self, archive: bytes) -> None:
        with tempfile.NamedTemporaryFile(prefix="ansible_payload_", suffix=".zip") as file:
            file.write(archive)
            file.flush()
            self._path = file.name
            sys.path.insert(0, file.name)
            try:
                importlib.import_module(LOADER)
                is_imported = True
            except Exception:  # The payload will fail in the same way, and report the error itself.
                is_imported = False
            sys.path.remove(file.name)
        tempfile.tempdir = None  # Forget the cached temporary folder, since a later task may have removed it.
        names = [name for name in sys.modules if name.partition(".")[0] in ("ansible", "ansible_collections")]
        imported = {name: sys.modules.pop(name) for name in names}
        self._modules = imported if is_imported else {}
        files = (getattr(module, "__file__", None) or "" for module in self._modules.values())
        self.files = {path[len(self._path) + 1 :] for path in files if path.startswith(self._path)}
        self._checksums = self._checksums_in(archive)
        self._spec: ModuleSpec | None = None

    def _checksums_in(self, archive: bytes) -> dict[str, int]:
        entries = zipfile.ZipFile(io.BytesIO(archive)).infolist()
        return {entry.filename: entry.CRC for entry in entries if entry.filename in self.files}

    def matches(self, archive: bytes) -> bool:
        """Whether the archive has the same preloaded files. A project's `module_utils` can replace any of them."""
        return bool(self._modules) and self._checksums_in(archive) == self._checksums

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "ansible" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        self._spec = self._modules[spec.name].__spec__
        return self._modules[spec.name]

    def exec_module(self, package: ModuleType) -> None:
        """Restores the modules, and points them at the archive that the payload has just put first on sys.path.

        Further imports must come from that archive, because the one they were loaded from is gone.
        """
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
        # zipimport has no public hook for this. Its private function has existed since Python 3.8.
        internals: Any = zipimport
        self._compile_source = internals._compile_source
        internals._compile_source = self._compile

    def add(self, archive: bytes, skipped: set[str]) -> None:
        """Compiles the archive's files in the server, so that all later forks inherit the code."""
        entries = zipfile.ZipFile(io.BytesIO(archive))
        for name in set(entries.namelist()) - skipped:
            # A file with a warning or an error is left to the fork, which reports it as plain Ansible does.
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("error")
                if (source := entries.read(name)) not in self._code:
                    self._code[source] = compile(source, name, "exec", dont_inherit=True)

    def _compile(self, path: str, source: bytes, *args: Any) -> CodeType:
        if source not in self._code:
            self._code[source] = self._compile_source(path, source, *args)
        # Each task unpacks its archive to another path, which tracebacks must show.
        _imp._fix_co_filename(self._code[source], path)  # type: ignore[attr-defined]
        return self._code[source]


def _collect_result(child: int, pipes: list[int], channel: int) -> tuple[int, bytes, bytes]:
    """Waits for a fork, and returns its exit code, stdout and stderr."""
    output = {pipe: bytearray() for pipe in pipes}
    with selectors.DefaultSelector() as selector:
        for descriptor in (*pipes, channel):
            selector.register(descriptor, selectors.EVENT_READ)
        while len(selector.get_map()) > 1:
            for key, _ in selector.select():
                # The agent has gone. End the module with the signal that a closed ssh terminal would have sent.
                if key.fd == channel:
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
    """Serves the agent's requests. Returns only in a fork, with the payload that the fork is to run."""
    channel = connection.makefile("rwb")
    library, cache = None, CodeCache()
    uses_library: dict[bytes, bool] = {}
    # The first message tells the agent which paths to watch for changes.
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
            library = library or PreloadedLibrary(archive)
            uses_library[encoded] = library.matches(archive)
            cache.add(archive, library.files if uses_library[encoded] else set())
            gc.freeze()  # A fork's garbage collector skips frozen objects, so the fork exits sooner.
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
        reply = _collect_result(child, [reading for reading, _ in pipes], connection.fileno())


def serve(descriptor: int) -> None:
    """The entry point, which the agent's bootstrap script calls with the file descriptor of a socket."""
    # Detach so that the parent shell can exit. Its arguments hold the task's `environment`, and `ps` shows them.
    if os.fork():
        os._exit(0)
    payload = _fork_for_each_payload(socket.socket(fileno=descriptor))
    exec(compile(payload, "<stdin>", "exec", dont_inherit=True), vars(sys.modules["__main__"]))
