"""The multiplexer is a process that keeps a Mitogen connection to each host open, for a Job with `accelerate`.

Ansible forks a new worker for each task, so a worker cannot hold a connection itself. Workers send their requests here,
and the multiplexer forwards each to the `agent`, a Python process that Mitogen has started on the host.
"""

import contextlib
import hashlib
import logging
import resource
import select
import shlex
import socket
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import mitogen.core
import mitogen.master
import mitogen.parent
import mitogen.ssh

from troupe_engine.acceleration import agent, messages

# An idle connection is closed after this time, which is Ansible's default for ControlPersist. A failure to connect is
# remembered for just as long.
IDLE_SECONDS = 60
FORK_SERVER_SOURCE = Path(__file__).with_name("fork_server.py").read_text()


class AnsibleSsh(mitogen.ssh.Connection):  # type: ignore[misc]
    """Logs in with Ansible's own ssh command, in the place of the one that Mitogen would build."""

    def get_boot_command(self) -> list[str]:
        return [*self.options.ssh_args, shlex.join(mitogen.parent.Connection.get_boot_command(self))]


class HostSession:
    """The connections to one host: an agent as the login user, and one as root for each set of become settings.

    Mitogen calls such a connection a context. A session is outdated once it has broken or a new login is needed.
    """

    def __init__(self, router: Any, login: messages.SshLogin) -> None:
        self._router, self._login = router, login
        self._lock = threading.Lock()
        self._contexts: dict[messages.BecomeSettings | None, Any] = {}
        self._failures: dict[tuple[messages.BecomeSettings | None, str], tuple[float, str]] = {}
        self._sent_archives: set[tuple[messages.BecomeSettings | None, str]] = set()
        self.users = 0
        self.last_used = time.monotonic()
        self.is_outdated = False

    def call(self, request: messages.MultiplexerRequest) -> Any:
        arguments = dict(request.arguments)
        # The lock keeps calls in order: the agent must receive an archive before a call that only names its digest.
        with self._lock:
            context = self._get_context(request.become, request)
            if "archive" in arguments:
                arguments["digest"] = digest = hashlib.sha256(arguments["archive"]).hexdigest()
                if (request.become, digest) in self._sent_archives:
                    del arguments["archive"]
                self._sent_archives.add((request.become, digest))
            receiver = mitogen.core.Receiver(self._router, respondent=context)
            context.call_no_reply(agent.start, receiver.to_sender(), request.operation, arguments)
        with receiver:
            try:
                return receiver.get().unpickle()
            except mitogen.core.Error as error:
                self.is_outdated = True
                raise messages.ConnectionLostError(str(error)) from None

    def _get_context(self, become: messages.BecomeSettings | None, request: messages.MultiplexerRequest) -> Any:
        """Returns the open connection for these become settings, or opens it if the request allows that."""
        if become in self._contexts:
            return self._contexts[become]
        via = self._get_context(None, request) if become else None
        if request.python is None:
            raise messages.NotConnectedError
        until, reason = self._failures.get((become, request.python), (0, ""))
        if time.monotonic() < until:
            raise messages.UnsupportedError(reason)
        if not (via or request.may_log_in):
            raise messages.NotConnectedError
        try:
            context = self._connect(request.python, become, via)
            context.call(agent.prepare, FORK_SERVER_SOURCE)
        except (mitogen.core.Error, OSError) as error:
            reason = f"Mitogen could not {f'use {become.method}' if become else 'start'} on a host"
            reason += f" ({str(error).splitlines()[0].partition(';')[0]})"
            self._failures[become, request.python] = time.monotonic() + IDLE_SECONDS, reason
            raise messages.UnsupportedError(reason) from None
        mitogen.core.listen(context, "disconnect", lambda: setattr(self, "is_outdated", True))
        self._contexts[become] = context
        return context

    def _connect(self, python: str, become: messages.BecomeSettings | None, via: Any) -> Any:
        options = {
            # Python would otherwise set LC_CTYPE, which would win over a task's own LANG.
            "python_path": ["env", f"{agent.LOCALE_COERCION}=0", *python.split()],
            "connect_timeout": self._login.timeout,
            "remote_name": "troupe",
            "password": (become or self._login).password,
            "unidirectional": True,
        }
        if become is None:
            command = list(self._login.command)
            return self._router._connect(AnsibleSsh, hostname=command[-1], ssh_args=command, **options)
        if become.method == "sudo":
            options["set_home"] = "-H" in become.flags
        return self._router.connect(become.method, via=via, username="root", **options)

    def close(self) -> None:
        if context := self._contexts.get(None):  # The root agents were started through this one, and end with it.
            context.shutdown()


class Multiplexer:
    """Answers the workers' requests, each in a thread, and keeps a session for each login."""

    def __init__(self) -> None:
        logging.disable()  # Only Ansible's main process may write to the output and the log.
        self._router = mitogen.master.Router(mitogen.master.Broker(install_watcher=False), max_message_size=2**31 - 1)
        self._router.responder.whitelist_prefix(
            "troupe_engine"
        )  # Hosts may request the source of Troupe's modules only.
        self._lock = threading.Lock()
        self._sessions: dict[messages.SshLogin, HostSession] = {}
        # Each host needs several file descriptors, so raise the limit. Local modules are run with the original one.
        self._open_files, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        self._local = agent.ForkServerPool(FORK_SERVER_SOURCE)

    def serve(self, workers: socket.socket) -> None:
        while True:
            if select.select([workers], [], [], IDLE_SECONDS / 10)[0]:
                if not (descriptors := socket.recv_fds(workers, 1, 1)[1]):
                    return
                threading.Thread(target=self._answer, args=descriptors, daemon=True).start()
            self._close_idle_sessions()

    def _close_idle_sessions(self) -> None:
        with self._lock:
            since = time.monotonic() - IDLE_SECONDS
            for login in [login for login, one in self._sessions.items() if not one.users and one.last_used < since]:
                self._sessions.pop(login).close()

    def _answer(self, descriptor: int) -> None:
        # The worker may be gone, if its task has exceeded its `timeout`.
        with Connection(descriptor) as worker, contextlib.suppress(EOFError, OSError):
            request = worker.recv()
            try:
                reply = self._execute(request)
            except (messages.UnsupportedError, messages.ConnectionLostError) as error:
                reply = error
            worker.send(reply)

    def _execute(self, request: messages.MultiplexerRequest) -> Any:
        if request.login is None:
            request.arguments["command"] = f"ulimit -Sn {self._open_files}; {request.arguments['command']}"
            return self._local.run(**request.arguments)
        # If the agent reports that its login is outdated, log in again and retry once.
        for _ in range(2):
            with self._use_session(request.login) as session:
                if request.operation == "reset":
                    session.is_outdated = True
                    return None
                if (reply := session.call(request)) != agent.OUTDATED:
                    return reply
                session.is_outdated = True
        raise messages.UnsupportedError("a host's login settings keep changing")

    @contextlib.contextmanager
    def _use_session(self, login: messages.SshLogin) -> Iterator[HostSession]:
        """Yields the login's session. An outdated one is replaced, and closed once its running commands have ended."""
        with self._lock:
            session = self._sessions.get(login)
            if session is None or session.is_outdated:
                if session and not session.users:
                    session.close()
                session = self._sessions[login] = HostSession(self._router, login)
            session.users += 1
        try:
            yield session
        finally:
            with self._lock:
                session.users -= 1
                session.last_used = time.monotonic()
                if session.is_outdated and not session.users:
                    session.close()
                    if self._sessions.get(login) is session:
                        del self._sessions[login]
