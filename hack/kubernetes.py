"""A real kube-apiserver and etcd on loopback, and a small client for any cluster."""

import http.client
import json
import os
import secrets
import ssl
import subprocess
import threading
from pathlib import Path
from typing import Any

import yaml

from hack import tools
from hack.certificates import write_certificate
from hack.processes import Process, free_port, until
from troupe_core import API_VERSION
from troupe_core.api import crds

ROOT = Path(__file__).parent.parent
# Besides `admin`, users without any rights of their own.
USERS = ("admin", "viewer", "nobody")


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """Reads a kubeconfig that has a token and a CA file."""

    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self.config = yaml.safe_load(kubeconfig.read_text())
        cluster = self.config["clusters"][0]["cluster"]
        self.address = cluster["server"].removeprefix("https://")
        self._tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._token = self.config["users"][0]["user"]["token"]
        self._local = threading.local()

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self.address, context=self._tls, timeout=70)

    def send(self, connection: http.client.HTTPSConnection, method: str, where: str, body: Any = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        connection.request(method, where, None if body is None else json.dumps(body), headers)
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
        """None if it is not there, or nothing answers."""
        try:
            return self.call("GET", where)
        except (RefusedError, OSError, http.client.HTTPException):
            return None

    def write_kubeconfig(self, path: Path, namespace: str, user: str = "admin", server: str | None = None) -> Path:
        config = json.loads(json.dumps(self.config))
        config["contexts"][0]["context"] |= {"namespace": namespace, "user": user}
        config["clusters"][0]["cluster"] |= {"server": server} if server else {}
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments: object) -> str:
        argv = [tools.program("kubectl"), *map(str, arguments)]
        return subprocess.check_output(argv, env=os.environ | {"KUBECONFIG": str(self.kubeconfig)}, text=True)


class ControlPlane:
    def __init__(self, folder: Path, started: list[Process]) -> None:
        folder.mkdir(mode=0o700)
        client, peer, port = (f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port())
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
        tokens = {user: secrets.token_hex(16) for user in USERS}
        groups = {"admin": ",system:masters"}
        (folder / "tokens").write_text(
            "".join(f"{tokens[user]},{user},{user}{groups.get(user, '')}\n" for user in USERS)
        )
        server = [
            *(tools.program("kube-apiserver"), f"--etcd-servers={client}", "--authorization-mode=RBAC"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}", f"--token-auth-file={folder}/tokens"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=https://localhost", "--service-cluster-ip-range=10.96.0.0/24"),
            "--endpoint-reconciler-type=none",
        ]
        self.server = Process(folder / "kube-apiserver.log", server)
        started.append(self.server)
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}} for user, token in tokens.items()],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin", "namespace": "default"}}],
            "current-context": "local",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self.api = Api(folder / "kubeconfig")

    def await_ready(self) -> None:
        self.server.await_that(lambda: self.api.get("/readyz"), "the API server", 300)

    def install_crds(self) -> None:
        self.await_ready()
        for path in sorted((ROOT / "crds").glob("*.yaml")):
            self.api.call(
                "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", yaml.safe_load(path.read_text())
            )
        until(
            lambda: not crds.missing_from(self.api.get(f"/openapi/v3/apis/{API_VERSION}") or {}), "the CRDs", pause=0.3
        )
