"""Runs a real kube-apiserver and etcd on loopback, and has the blocking client that the demo and the tests use."""

import copy
import http.client
import json
import re
import secrets
import ssl
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml
from kubernetes.client import Configuration
from kubernetes.config import load_kube_config

from hack import tools
from hack.certificates import write_certificate
from hack.processes import Process, free_port, until
from troupe_core import API_VERSION
from troupe_core.api import crds

ROOT = Path(__file__).parent.parent
CHART_FILES = ROOT / "charts/troupe/files"


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def collection_of(manifest: dict[str, Any]) -> str:
    """Returns the API path to which an object like this one is posted."""
    version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
    plural = re.sub("ys$", "ies", re.sub("(s|ch)s$", r"\1es", f"{manifest['kind'].lower()}s"))
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/{'api' if version == 'v1' else 'apis'}/{version}{scope}/{plural}"


class Api:
    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self.access = access = Configuration()
        load_kube_config(str(kubeconfig), client_configuration=access, persist_config=False)
        self.address = access.host.removeprefix("https://")
        self._tls = ssl.create_default_context(cafile=access.ssl_ca_cert)
        if access.cert_file:
            self._tls.load_cert_chain(access.cert_file, access.key_file)
        self.token = (access.get_api_key_with_prefix("BearerToken") or "").removeprefix("Bearer ")
        self._local = threading.local()
        self._impersonation: dict[str, str] = {}

    def as_user(self, name: str) -> "Api":
        other = copy.copy(self)
        other._impersonation = {"Impersonate-User": name}
        return other

    def connect(self, timeout: float = 300) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self.address, context=self._tls, timeout=timeout)

    def send(self, connection: http.client.HTTPSConnection, method: str, where: str, body: Any = None) -> Any:
        patch = "application/apply-patch+yaml" if "fieldManager=" in where else "application/merge-patch+json"
        kind = patch if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind} | ({"Authorization": f"Bearer {self.token}"} if self.token else {})
        connection.request(method, where, None if body is None else json.dumps(body), headers | self._impersonation)
        return connection.getresponse()

    def call(self, method: str, where: str, body: Any = None) -> Any:
        connection = self._local.__dict__.pop("connection", None) or self.connect()
        try:
            response = self.send(connection, method, where, body)
        except (http.client.RemoteDisconnected, ssl.SSLEOFError):  # The server had closed an idle connection.
            response = self.send(connection := self.connect(), method, where, body)
        text = response.read().decode()
        self._local.connection = connection
        answer = json.loads(text) if text.startswith("{") else text
        if response.status >= 400:
            raise RefusedError(response.status, answer["message"] if isinstance(answer, dict) else answer)
        return answer

    def get(self, where: str) -> Any:
        """Returns None if the object does not exist or the server does not answer."""
        try:
            return self.call("GET", where)
        except (RefusedError, OSError, http.client.HTTPException):
            return None

    def apply(self, manifest: dict[str, Any], manager: str, **options: str) -> Any:
        """Does a server-side apply. The options are the API's, such as `dryRun` and `force`."""
        query = urlencode({"fieldManager": manager} | options)
        return self.call("PATCH", f"{collection_of(manifest)}/{manifest['metadata']['name']}?{query}", manifest)

    def write_kubeconfig(self, path: Path, namespace: str, token: str | None = None, server: str | None = None) -> Path:
        return _write_kubeconfig(
            path, server or self.access.host, self.access.ssl_ca_cert, token or self.token, namespace
        )

    def account(self, namespace: str, name: str, days: int = 1) -> str:
        """Creates a service account, which has no rights, and returns a token for it."""
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        self.call("POST", accounts, {"metadata": {"name": name}})
        return self.call("POST", f"{accounts}/{name}/token", {"spec": {"expirationSeconds": days * 86400}})["status"][
            "token"
        ]


def _write_kubeconfig(path: Path, server: str, authority: str, token: str, namespace: str) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "local", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}],
        "current-context": "local",
    }
    path.touch(0o600)
    path.write_text(json.dumps(config))
    return path


class ControlPlane:
    def __init__(self, folder: Path, started: list[Process]) -> None:
        folder.mkdir(mode=0o700)
        client, peer, port = (f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port())
        self.etcd_url = client
        etcd = [
            *(tools.program("etcd"), f"--data-dir={folder}/etcd"),
            *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
            *(
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
            ),
        ]
        started.append(Process(folder / "etcd.log", etcd, {"ETCD_UNSUPPORTED_ARCH": "arm64"}))
        certificate, key = write_certificate(folder, "api")
        token = secrets.token_hex(16)
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = [
            *(tools.program("kube-apiserver"), f"--etcd-servers={client}", "--authorization-mode=RBAC"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}", f"--token-auth-file={folder}/tokens"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=https://localhost", "--service-cluster-ip-range=10.96.0.0/24"),
            "--endpoint-reconciler-type=none",
        ]
        # Under qemu the server uses more CPU than everything else, and a high GOGC spares it much garbage collection.
        self.server = Process(folder / "kube-apiserver.log", server, {"GOGC": "600"})
        started.append(self.server)
        address = f"https://127.0.0.1:{port}"
        self.api = Api(_write_kubeconfig(folder / "kubeconfig", address, str(certificate), token, "default"))

    def await_ready(self) -> None:
        self.server.await_that(lambda: self.api.get("/readyz"), "the API server", 300)

    def install_crds(self) -> None:
        self.await_ready()
        policies = sorted(CHART_FILES.glob("*-policy.yaml"))
        for path in (*sorted((ROOT / "crds").glob("*.yaml")), *policies, CHART_FILES / "launch-roles.yaml"):
            for item in yaml.safe_load_all(path.read_text()):
                self.api.call("POST", collection_of(item), item)
        until(
            lambda: not crds.find_missing_fields(self.api.get(f"/openapi/v3/apis/{API_VERSION}") or {}),
            "the CRDs",
            pause=0.3,
        )
