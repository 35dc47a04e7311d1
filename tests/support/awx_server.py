"""Starts console replicas that serve only AWX's launch API for a stack, and runs AWX's own clients against them."""

import os
import shlex
import subprocess

import requests

from hack import console
from hack.postgres import unprivileged
from hack.processes import until
from hack.programs import Program


class ApiClient(requests.Session):
    """Sends a token. Each request opens a new connection, so that the balancer sends it to the next replica."""

    def __init__(self, url, token):
        super().__init__()
        self.url, self.token, self.trust_env = url, token, False
        self.headers.update(Authorization=f"Bearer {token}", Connection="close")

    def call(self, method, where, **options):
        return self.request(method, self.url + (where if where.startswith("/") else f"/api/v2/{where}"), **options)

    def ask(self, where, body=None, status=None):
        """Calls the API, with POST if there is a body, and returns the JSON or else the text."""
        answer = self.call("GET" if body is None else "POST", where, json=body)
        assert answer.status_code == (status or (200 if body is None else 201)), answer.text
        return answer.json() if "json" in answer.headers.get("Content-Type", "") else answer.text

    def ended(self, url, seconds=150):
        return until(lambda: (job := self.ask(url))["finished"] and job, f"{url} to end", seconds)


class AwxServer:
    def __init__(self, stack, replicas=1):
        self.stack, self.service = stack, stack.balancer()
        self.url = f"http://127.0.0.1:{self.service.port}"
        settings = console.prepare_console(stack.api, stack.namespace, stack.folder)
        settings |= {"API_ENABLED": "true", "TROUPE_URL": stack.log_url}
        self.replicas = [Program(stack.folder, "console", settings) for _ in range(replicas)]
        stack.started += self.replicas
        self.service.backends += [one.ready().port for one in self.replicas]
        self.home, self.programs = stack.folder / "client-home", stack.folder / "client-programs"
        self._user = unprivileged(self.home)
        self.programs.mkdir()

    def client(self, name, *flags):
        """Creates a token with `troupe token create`, and returns a client that sends it."""
        created = self.stack.troupe("token", "create", name, *flags)
        assert created.returncode == 0, created.stderr
        return ApiClient(self.url, created.stdout.strip())

    def install(self, program):
        """Adds a script to `programs` that runs a client as an unprivileged user, and returns it."""
        drop = ["setpriv", "--clear-groups", f"--reuid={self._user.get('user')}", f"--regid={self._user.get('group')}"]
        path = f"PATH={program.parent}:/usr/bin:/bin"
        command = [*(drop if os.getuid() == 0 else []), "env", f"HOME={self.home}", path, str(program)]
        (script := self.programs / program.name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
        return script

    def run(self, program, *arguments, **variables):
        """Runs a client, which must succeed, and returns what it has printed."""
        env = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", "CONTROLLER_HOST": self.url} | variables
        argv = [self.install(program), *map(str, arguments)]
        done = subprocess.run(
            argv, env=env, cwd=self.home, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=220
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout
