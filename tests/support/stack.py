"""Runs Troupe's programs as real processes for a test (`Stack`), and acts on them as a user would (`User`)."""

import base64
import contextlib
import itertools
import json
import math
import os
import re
import secrets
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import yaml

from hack import log_requests, tools
from hack.balancer import Balancer
from hack.certificates import write_certificate
from hack.kubernetes import ROOT, Api, ControlPlane
from hack.postgres import Postgres, create_database, query
from hack.processes import fetch, free_port, until
from hack.programs import Program
from tests.support.ansible_python import RTE_SETTINGS
from tests.support.plays import playbook, say
from troupe_core import API_VERSION, LOG_KEY_HEADER, USE_LABEL
from troupe_core.api.states import FINAL_PHASES
from troupe_core.kube.client import path, plural_of
from troupe_rte.prepare.machine import remove_tree

TOKEN = "a-token-for-the-tests"
QUICK_LEASE = {"RTE_HEARTBEAT_SECONDS": 0.5, "RTE_LEASE_SECONDS": 4}
LOCALHOST = {"inline": 'localhost ansible_connection=local ansible_python_interpreter="{{ ansible_playbook_python }}"'}
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class Servers:
    api: Api
    postgres_url: str
    plane: ControlPlane | None = None
    postgres: Postgres | None = None


@contextlib.contextmanager
def scratch():
    """Yields a temporary folder and a list for processes, and cleans up both. The path is short enough for sockets."""
    folder, started = Path(tempfile.mkdtemp(prefix="troupe-", dir="/var/tmp")), []
    folder.chmod(0o711)
    try:
        yield folder, started
    finally:
        for process in reversed(started):
            if "COVERAGE_FILE" in os.environ and isinstance(process, Program):  # A killed process saves no coverage.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.send(signal.SIGTERM)
                    process.popen.wait(3)
            process.stop(signal.SIGQUIT if process.log.stem == "postgres" else signal.SIGKILL)
        remove_tree(folder)


@contextlib.contextmanager
def own_servers(*postgres_settings):
    """Starts a private API server and PostgreSQL, which the caller may stop or measure."""
    with scratch() as (folder, started):
        plane = ControlPlane(folder / "kubernetes", started)
        postgres = Postgres(folder / "postgres", started, *postgres_settings)
        plane.install_crds()
        yield Servers(plane.api, postgres.url, plane, postgres)


class User:
    """Creates, reads and waits for resources in one namespace."""

    def __init__(self, api, namespace):
        self.api, self.namespace = api, namespace
        self._numbers = itertools.count(1)

    def create(self, kind, name, version=API_VERSION, metadata=None, **body):
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name} | (metadata or {}), **body}
        prefix = "/api/v1" if version == "v1" else f"/apis/{version}"
        where = f"{prefix}/namespaces/{self.namespace}/{plural_of(manifest)}"
        return self.api.call("POST", f"{where}?fieldValidation=Strict", manifest)

    def apply(self, example, *replacements):
        text = (ROOT / "examples" / example).read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        for manifest in yaml.safe_load_all(text):
            kind, version, metadata = (manifest.pop(key) for key in ("kind", "apiVersion", "metadata"))
            self.create(kind, metadata["name"], version, metadata, **manifest)

    def job(self, *tasks, name=None, metadata=None, **spec):
        name = name or f"job-{next(self._numbers)}"
        usual = {"playbook": playbook(*tasks or [say("hello")]), "inventory": LOCALHOST if "source" in spec else None}
        given = {field: value for field, value in (usual | spec).items() if value is not None}
        self.create("Job", name, metadata=metadata, spec=given)
        return name

    def secret(self, name, data, use="job"):
        labels = {"labels": {USE_LABEL: use}} if use else {}
        raw = {key: value.encode() if isinstance(value, str) else value for key, value in data.items()}
        self.create(
            "Secret", name, "v1", labels, data={key: base64.b64encode(value).decode() for key, value in raw.items()}
        )
        return {"name": name}

    def notifier(self, name, url, **spec):
        self.create("Notifier", name, spec={"secretRef": self.secret(name, {"url": url}, use="notify")} | spec)
        self.wait(name, "notifiers", conditions=lambda found: found and found[0]["reason"] == "Ready")

    def config_map(self, name, data):
        self.create("ConfigMap", name, "v1", data=data)
        return {"name": name}

    def get(self, name, plural="jobs"):
        return self.api.get(path(plural, self.namespace, name))

    def list(self, plural="jobs"):
        """Lists in pages, because under qemu a list of thousands of objects would time out."""
        items, token = [], ""
        while token is not None:
            page = self.api.call("GET", f"{path(plural, self.namespace)}?limit=200&continue={quote(token)}")
            items, token = items + page["items"], page["metadata"].get("continue") or None
        return items

    def patch(self, name, plural="jobs", metadata=None, **spec):
        change = {"metadata": metadata} if metadata else {"spec": spec}
        return self.api.call("PATCH", path(plural, self.namespace, name), change)

    def delete(self, name, plural="jobs"):
        self.api.call("DELETE", path(plural, self.namespace, name))

    def status(self, name, plural="jobs"):
        return (self.get(name, plural) or {}).get("status", {})

    def wait(self, name, plural="jobs", seconds=90, **expected):
        """Waits until each named status field equals the given value or satisfies the given function."""
        status = {}
        with contextlib.closing(self.states(name, plural, seconds)) as states:
            for status in (state.get("status", {}) for state in states):
                if all(
                    want(status.get(key)) if callable(want) else status.get(key) == want
                    for key, want in expected.items()
                ):
                    return status
                assert status.get("phase") not in FINAL_PHASES, (
                    f"{name} ended otherwise: {status['phase']}: {status['message']}"
                )
        raise AssertionError(f"{name} never had {expected}: {status}")

    def states(self, name, plural, seconds):
        """Yields the object now and after each change. This uses a watch, because polling would cost much CPU."""
        deadline = time.monotonic() + seconds
        while (left := math.ceil(deadline - time.monotonic())) > 0:
            query = f"?watch=1&fieldSelector=metadata.name={name}&timeoutSeconds={left}"
            if found := self.get(name, plural):
                yield found
            with contextlib.closing(self.api.connect(left + 10)) as connection:
                events = map(json.loads, self.api.send(connection, "GET", path(plural, self.namespace) + query))
                # The server ends a watch with an error if its cache is behind, and the loop then opens a new one.
                yield from (event["object"] for event in events if event.get("type", "ERROR") != "ERROR")

    def ended(self, name, seconds=90):
        return self.wait(name, seconds=seconds, phase=lambda phase: phase in FINAL_PHASES)

    def succeeded(self, name, seconds=90):
        return self.wait(name, seconds=seconds, phase="Succeeded")

    def event_reasons(self, name):
        return [event["reason"] for event in self.list("events") if event["involvedObject"]["name"] == name]


class Stack(User):
    """A namespace and a database in which a test starts operators and RTEs. Balancers stand in for the Services."""

    @classmethod
    @contextlib.contextmanager
    def open(cls, servers, namespace=None):
        with scratch() as (folder, started), contextlib.ExitStack() as cleanup:
            yield cls(servers, folder, started, cleanup, namespace)

    def __init__(self, servers, folder, started, cleanup, namespace):
        super().__init__(servers.api, namespace or f"test-{secrets.token_hex(4)}")
        self.folder, self.started, self.cleanup = folder, started, cleanup
        self.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        log_requests.allow(self.api, self.namespace)
        self.kubeconfig = self.api.write_kubeconfig(folder / "kubeconfig", self.namespace)
        self.database_url = create_database(servers.postgres_url, self.namespace)
        self.encryption_secret = secrets.token_hex(16)
        self.service, self.log_service = self.balancer(), self.balancer()
        self.url = f"http://localhost:{self.service.port}"
        self.log_url = f"http://127.0.0.1:{self.log_service.port}"
        self.playbooks = folder / "playbooks"
        self.playbooks.mkdir()
        self.state = folder / "rte"
        self.operators, self.rtes = [], []
        self.certificate, key = write_certificate(folder, "tls")
        self.tls = {"TLS_CERT_FILE": self.certificate, "TLS_KEY_FILE": key}
        self.socket_service = self.balancer()
        self.app_url = f"https://127.0.0.1:{self.socket_service.port}"
        self.inbound_service = self.balancer()

    def balancer(self, *backends, kind=Balancer):
        self.cleanup.callback((balancer := kind(free_port(), list(backends))).close)
        return balancer

    def _database_settings(self):
        return {"DATABASE_URL": self.database_url, "ENCRYPTION_SECRET": self.encryption_secret}

    def add_operator(self, options=None, **settings):
        self.log_service.backends.append(port := free_port())
        given = (
            self._database_settings()
            | {"KUBECONFIG": self.kubeconfig, "LOG_PORT": port, "POLL_SECONDS": 0.3}
            | settings
        )
        self.socket_service.backends.append(port := free_port())
        given |= self.tls | {"SOCKET_PORT": port}
        self.started.append(operator := Program(self.folder, "operator", given, **options or {}))
        self.operators.append(operator)
        return operator

    def add_rte(self, options=None, **settings):
        given = {"RTE_TOKEN": TOKEN, "RTE_STATE_DIR": self.state, "ANSIBLE_PATH": self.playbooks} | RTE_SETTINGS
        if "RTE_MODE" not in settings:
            given |= self._database_settings() | {"RTE_URL": self.url}
        self.started.append(rte := Program(self.folder, "rte", given | settings, **options or {}))
        if rte.env.get("RTE_URL") == self.url:
            self.service.backends.append(rte.port)
        self.rtes.append(rte)
        return rte

    def start(self, replicas=1, operator=None, **rte_settings):
        """Starts an operator, and RTE replicas behind one address that register as the Runner `localhost`."""
        self.operator = self.add_operator(**operator or {})
        for _ in range(replicas):
            self.rte = self.add_rte(**rte_settings)
        self.operator.ready()
        if replicas:
            self.await_replicas(replicas)
        return self

    def add_outbound(self, name="outbound", **settings):
        given = {"RTE_MODE": "outbound", "RTE_NAME": name, "APP_URL": self.app_url, "TLS_CA_FILE": self.certificate}
        return self.add_rte(**given | settings)

    def add_inbound(self, **settings):
        self.inbound_service.backends.append(port := free_port())
        return self.add_rte(RTE_MODE="inbound", RTE_SOCKET_PORT=port, **self.tls | settings)

    def declare_socket_runner(self, mode, name=None, **spec):
        name = name or mode
        reference = self.secret(f"{name}-token", {"token": TOKEN, "ca.crt": self.certificate.read_text()}, use="runner")
        address = {"url": f"https://127.0.0.1:{self.inbound_service.port}"} if mode == "inbound" else {}
        self.create(
            "Runner", name, spec={"mode": mode.title(), "tokenSecretRef": reference, "default": True} | address | spec
        )

    def start_in(self, mode, operator=None, **rte_settings):
        """Starts an operator and one RTE in this mode. A socket Runner is named after its mode."""
        if mode == "database":
            return self.start(operator=operator, **rte_settings)
        self.declare_socket_runner(mode)
        self.rte = (self.add_outbound if mode == "outbound" else self.add_inbound)(**rte_settings)
        self.start(0, operator=operator).await_replicas(1, mode)
        return self

    def runner_state(self, name):
        return next((condition["reason"] for condition in self.status(name, "runners").get("conditions", [])), None)

    def start_installed(self, programs):
        """Starts an operator and an RTE from another installation's programs, outside the checkout."""
        self.add_operator({"command": [programs / "troupe-operator"], "cwd": self.folder})
        self.add_rte({"command": [programs / "troupe-rte"], "cwd": self.folder}).ready()
        self.await_replicas(1)

    def await_replicas(self, count, runner="localhost"):
        return self.wait(runner, "runners", readyReplicas=count)

    def declare_runner(self, name="declared", token=TOKEN, **spec):
        reference = self.secret(f"{name}-token", {"token": token}, use="runner")
        self.create("Runner", name, spec={"url": self.url, "tokenSecretRef": reference, "default": True} | spec)

    def rte_of(self, name):
        replica = self.wait(name, replica=bool)["replica"]
        return next(rte for rte in self.rtes if replica.endswith(f"-{rte.port}"))

    def read(self, name, part="events", **parameters):
        job = name if isinstance(name, dict) else self.get(name)
        url = f"{self.log_url}/jobs/{job['metadata']['uid']}/{part}?" + "&".join(
            f"{k}={v}" for k, v in parameters.items()
        )
        headers = {LOG_KEY_HEADER: job["status"]["log"]["key"]}
        return json.loads(until(lambda: (answer := fetch(url, headers=headers))[0] == 200 and answer[1], "the log"))

    def events(self, name):
        """Returns all of a Job's events. Like `read` and `log`, this accepts a Job or its name."""
        page = self.read(name)
        found = page["events"]
        while page["next"] < page["last"]:
            page = self.read(name, after=page["next"])
            found += page["events"]
        return found

    def log(self, name):
        return COLOUR.sub("", "".join(event["stdout"] for event in self.events(name)))

    def run(self, *tasks, **spec):
        """Runs a Job, and returns its final status and its output."""
        name = self.job(*tasks, **spec)
        return self.ended(name), self.log(name)

    def output(self, *tasks, **spec):
        """Runs a Job that must succeed, and returns its output."""
        status, log = self.run(*tasks, **spec)
        assert status["phase"] == "Succeeded", f"{status['message']}\n{log}"
        return log

    def sql(self, statement, *values):
        return query(self.database_url, statement, *values)

    def refuse_connections(self):
        """Makes this stack's database unavailable, without affecting other databases on the server."""
        server = f"{self.database_url.rpartition('/')[0]}/postgres"
        query(server, f'ALTER DATABASE "{self.namespace}" ALLOW_CONNECTIONS false')
        query(server, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", self.namespace)

    @property
    def user_env(self):
        return os.environ | {
            "KUBECONFIG": str(self.kubeconfig),
            "TROUPE_URL": self.log_url,
            "PATH": tools.search_path(),
        }

    def troupe(self, *arguments, env=None, **options):
        argv = [tools.program("troupe"), *map(str, arguments)]
        return subprocess.run(
            argv, env=self.user_env | (env or {}), capture_output=True, text=True, timeout=120, **options
        )

    def workspaces(self):
        return list(self.state.glob("*/w/*"))
