"""Tests that a kubeconfig means the same to Troupe as to kubectl.

Both programs call a fake API server, which records the path, credentials and certificate of each request, and the tests
compare the two records.
"""

import asyncio
import base64
import contextlib
import json
import os
import pty
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hack import tools
from hack.processes import free_port
from troupe_core.kube.client import ApiError, Kube
from troupe_core.kube.kubeconfig import NoClusterError

NAME = "api.cluster.test"
EXEC_VERSION = "client.authentication.k8s.io/v1"


def issue_certificate(folder, name, authority=None):
    """Writes NAME.crt and NAME.key. Like an older cluster's, the certificate has no key identifiers or key usage."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer, signer = authority or (subject, key)
    extension = x509.SubjectAlternativeName([x509.DNSName(name)]) if authority else x509.BasicConstraints(True, None)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
    )
    certificate = builder.add_extension(extension, critical=False).sign(signer, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.key").write_bytes(private)
    return subject, key


class FakeApiHandler(BaseHTTPRequestHandler):
    """Records each request in `server.seen`, and answers with an empty list. Credentials named "expired" get a 401."""

    def do_GET(self):
        certificate = self.connection.getpeercert()
        headers = [(name.lower(), value) for name, value in self.headers.items()]
        seen = {
            "path": self.path.partition("?")[0],
            "headers": sorted(pair for pair in headers if pair[0].startswith(("authorization", "impersonate"))),
            "certificate": certificate and certificate["subject"][0][0][1],
        }
        self.server.seen.append(seen)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(401 if "expired" in str(seen) else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"gitVersion": "v1.34.0", "metadata": {}, "items": []}')

    do_POST = do_GET

    def log_message(self, *_):
        pass


class SocksHandler(socketserver.BaseRequestHandler):
    """A SOCKS5 proxy that records the host name that it is asked for, and then connects to loopback instead."""

    def handle(self):
        client = self.request
        if not client.recv(257).startswith(b"\5"):
            return
        client.sendall(b"\5\0")
        asked = client.recv(262)
        self.server.seen.append(asked[5:-2].decode())
        with socket.create_connection(("127.0.0.1", int.from_bytes(asked[-2:]))) as far, contextlib.suppress(OSError):
            client.sendall(b"\5\0\0\1" + bytes(6))
            while data := (ready := select.select([client, far], [], [])[0][0]).recv(65536):
                (far if ready is client else client).sendall(data)


@contextlib.contextmanager
def serving(server):
    server.seen, server.daemon_threads, server.port = [], True, server.server_address[1]
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with server:
        yield server
        server.shutdown()


@pytest.fixture
def fake_api(tmp_path, monkeypatch):
    """The fake API server, in an environment without the machine's own kubeconfig or proxies."""
    authority = issue_certificate(tmp_path, "ca")
    for name in (NAME, "localhost", "alice", "expired"):
        issue_certificate(tmp_path, name, authority)
    server = ThreadingHTTPServer(("127.0.0.1", 0), FakeApiHandler)

    def present(name):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(tmp_path / f"{name}.crt", tmp_path / f"{name}.key")
        tls.load_verify_locations(tmp_path / "ca.crt")
        tls.verify_mode = ssl.CERT_OPTIONAL
        return tls

    tls, other = present("localhost"), present(NAME)
    tls.sni_callback = lambda connection, name, _: setattr(connection, "context", other) if name == NAME else None
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    for name in [name for name in os.environ if name.upper().endswith("_PROXY") or name.startswith("KUBE")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    with serving(server):
        server.cluster = {"server": f"https://localhost:{server.port}", "certificate-authority": "ca.crt"}
        yield server


@pytest.fixture
def socks():
    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), SocksHandler)) as server:
        server.url = f"socks5://127.0.0.1:{server.port}"
        yield server


def write_kubeconfig(file, cluster, user, name="only", **more):
    config = {
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    file.parent.mkdir(exist_ok=True)
    file.write_text(yaml.safe_dump(config | more))
    return file


def plugin(folder, script, **more):
    """Writes a shell script as an exec plugin, and returns a kubeconfig's user who runs it."""
    (folder / "plugin").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "plugin").chmod(0o755)
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "./plugin", "interactiveMode": "IfAvailable"} | more}


def exec_credential(**status):
    return json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status})


def kubectl(*arguments, prefix=(), **options):
    argv = [*prefix, tools.program("kubectl"), *(arguments or ("get", "--raw", "/version"))]
    return subprocess.run(argv, capture_output=True, text=True, timeout=60, **{"stdin": subprocess.DEVNULL} | options)


def troupe(*arguments, prefix=(), **options):
    argv = [*prefix, tools.program("troupe"), *(arguments or ["get"])]
    return subprocess.run(argv, capture_output=True, text=True, timeout=60, **{"stdin": subprocess.DEVNULL} | options)


def call_with_troupe(*source):
    async def call():
        kube = await Kube.connect(*source)
        try:
            await kube.call("GET", "/version")
        finally:
            await kube.close()

    asyncio.run(call())


def assert_same_request(fake_api, *arguments):
    """Asserts that kubectl and Troupe sent the same request, and returns it."""
    result = kubectl(*arguments)
    assert result.returncode == 0, result.stderr
    call_with_troupe()
    theirs, ours = fake_api.seen
    fake_api.seen.clear()
    assert ours == theirs
    return ours


def test_the_first_file_to_define_something_wins(fake_api, tmp_path, monkeypatch):
    def at(prefix):
        return {"server": f"{fake_api.cluster['server']}/{prefix}", "certificate-authority": "../ca.crt"}

    (tmp_path / "empty").touch()
    (tmp_path / "none-current").write_text('current-context: ""\nclusters: null')
    staging = write_kubeconfig(tmp_path / "a/config", at("staging"), {"tokenFile": "token"}, "staging")
    staging.write_bytes(b"\xef\xbb\xbf" + staging.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "a/token").write_text("first\n")
    write_kubeconfig(tmp_path / "b/config", at("shadowed"), {"token": "second", "as": "root"}, "staging")
    write_kubeconfig(tmp_path / "c/config", at("production"), {"token": "third"}, "production")
    files = ["absent", "empty", "none-current", "a/config", "b/config", "c/config"]
    monkeypatch.setenv("KUBECONFIG", ":" + ":".join(str(tmp_path / file) for file in files))
    seen = assert_same_request(fake_api, "version")
    assert (seen["path"], seen["headers"]) == ("/staging/version", [("authorization", "Bearer first")])
    call_with_troupe(None, "production")
    assert fake_api.seen[0]["path"] == "/production/version"


def test_impersonation_applies_and_a_client_certificate_wins_over_a_plugin(fake_api, tmp_path, monkeypatch):
    user = {"client-certificate": "alice.crt", "client-key-data": read_base64(tmp_path / "alice.key")}
    user |= {"as": "bob", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"example.com/why": ["one", "two"]}}
    user |= plugin(tmp_path, f"echo '{exec_credential(token='unused')}'")
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", fake_api.cluster, user)))
    seen = assert_same_request(fake_api)
    assert seen["certificate"] == "alice" and len(seen["headers"]) == 6


def read_base64(file):
    return base64.b64encode(file.read_bytes()).decode()


def test_an_oidc_providers_token_is_sent(fake_api, tmp_path, monkeypatch):
    token = f"e30.{base64.b64encode(json.dumps({'exp': 99999999999}).encode()).decode().rstrip('=')}.c2ln"
    settings = {"id-token": token, "client-id": "troupe", "idp-issuer-url": fake_api.cluster["server"]}
    user = {"auth-provider": {"name": "oidc", "config": settings}}
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", fake_api.cluster, user)))
    assert assert_same_request(fake_api)["headers"] == [("authorization", f"Bearer {token}")]


def test_a_socks_proxy_resolves_the_name(fake_api, socks, tmp_path, monkeypatch):
    cluster = fake_api.cluster | {"server": f"https://behind.test:{fake_api.port}", "tls-server-name": NAME}
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    write_kubeconfig(tmp_path / "config", cluster | {"proxy-url": socks.url}, {"token": "t"})
    assert_same_request(fake_api)
    write_kubeconfig(tmp_path / "config", cluster, {"token": "t"})
    monkeypatch.setenv("HTTPS_PROXY", socks.url)
    call_with_troupe()
    assert socks.seen == ["behind.test"] * 3
    monkeypatch.setenv("HTTPS_PROXY", f"socks5://127.0.0.1:{free_port()}")
    with pytest.raises(ApiError, match=r"cannot reach the cluster .* SOCKS proxy"):
        call_with_troupe()
    write_kubeconfig(tmp_path / "config", fake_api.cluster, {"token": "t"})
    call_with_troupe()  # A proxy from the environment is not used for a server on loopback.


@pytest.mark.parametrize("wrong", [{"certificate-authority": "other.crt"}, {"tls-server-name": "other.test"}])
def test_a_server_with_another_authority_or_name_gets_no_token(fake_api, tmp_path, wrong):
    issue_certificate(tmp_path, "other")
    with pytest.raises(ApiError, match="certificate verify failed"):
        call_with_troupe(str(write_kubeconfig(tmp_path / "config", fake_api.cluster | wrong, {"token": "t"})))
    assert not fake_api.seen


def test_a_plugin_gets_the_clusters_details_and_may_prompt(fake_api, tmp_path, monkeypatch):
    script = f"""echo "$KUBERNETES_EXEC_INFO" >>"$1"; echo "$PROMPT" >&2; read pin; echo '{exec_credential(token="PIN")}' | sed s/PIN/$pin/"""
    more = {"args": [str(tmp_path / "exec-info")], "env": [{"name": "PROMPT", "value": "Your PIN:"}]}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "ops"}}
    user = plugin(tmp_path, script, provideClusterInfo=True, **more)
    write_kubeconfig(tmp_path / "config", fake_api.cluster | {"extensions": [extension]}, user)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        for program in (kubectl, troupe):
            keys.write(b"1234\n")
            assert "Your PIN:" in program(stdin=stdin).stderr
            assert fake_api.seen.pop()["headers"] == [("authorization", "Bearer 1234")]
    theirs, ours = map(json.loads, filter(None, (tmp_path / "exec-info").read_text().splitlines()))
    assert ours == theirs and ours["spec"]["cluster"]["config"] == {"audience": "ops"}


def test_a_plugins_error_is_shown(fake_api, tmp_path):
    write_kubeconfig(tmp_path / "config", fake_api.cluster, plugin(tmp_path, "echo run sso login >&2; exit 3"))
    result = troupe("get", "--kubeconfig", tmp_path / "config")
    assert result.returncode == 1 and "run sso login" in result.stderr and "exited with 3" in result.stderr
    assert not fake_api.seen


def test_a_plugin_runs_again_when_the_server_refuses_its_certificate(fake_api, tmp_path):
    for name in ("expired", "alice"):
        pair = [(tmp_path / f"{name}.{part}").read_text() for part in ("crt", "key")]
        (tmp_path / name).write_text(exec_credential(clientCertificateData=pair[0], clientKeyData=pair[1]))
    user = plugin(tmp_path, f"cd {tmp_path}; cat expired; cp alice expired")
    call_with_troupe(str(write_kubeconfig(tmp_path / "config", fake_api.cluster, user)))
    assert [seen["certificate"] for seen in fake_api.seen] == ["expired", "alice"]


def test_the_official_client_still_differs_from_kubectl(fake_api, tmp_path):
    """Demonstrates why Troupe has its own loader. If this fails, reconsider the reasons in kube/__init__.py."""
    from kubernetes.aio import client, config

    async def request_with(*files):
        async with await config.new_client_from_config(":".join(map(str, files)), persist_config=False) as api:
            await client.VersionApi(api).get_code_without_preload_content()
        return fake_api.seen.pop()["headers"]

    first = write_kubeconfig(tmp_path / "first", fake_api.cluster, {"token": "first", "as": "bob"}, "first")
    second = write_kubeconfig(tmp_path / "second", fake_api.cluster, {"token": "second"}, "second")
    failing = write_kubeconfig(
        tmp_path / "failing", fake_api.cluster, {"exec": {"apiVersion": EXEC_VERSION, "command": "false"}}
    )
    assert asyncio.run(request_with(first, second)) == [("authorization", "Bearer second")], "the last context wins"
    assert asyncio.run(request_with(first)) == [("authorization", "Bearer first")], "impersonation is ignored"
    assert asyncio.run(request_with(failing)) == [], "the request goes out although the plugin has failed"


@pytest.mark.long
def test_in_a_pod_the_home_folders_kubeconfig_comes_before_the_pods_account(fake_api, tmp_path, monkeypatch):
    (account := tmp_path / "account").mkdir()
    for name, text in {"token": "of-the-pod", "namespace": "ci", "ca.crt": (tmp_path / "ca.crt").read_text()}.items():
        (account / name).write_text(text)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "localhost")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(fake_api.port))
    mount = f'mount -t tmpfs none /run && mkdir -p /run/secrets/kubernetes.io && cp -r {account} /run/secrets/kubernetes.io/serviceaccount && exec "$@"'
    in_pod = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*in_pod, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no user namespaces")

    def token_and_namespace():
        found = []
        for program, arguments in ((kubectl, ["create", "token", "any"]), (troupe, ["get"])):
            program(*arguments, prefix=in_pod)
            seen = fake_api.seen.pop()
            found.append((seen["headers"][0][1], seen["path"].split("/namespaces/")[1].split("/")[0]))
        assert found[0] == found[1]
        return found[0]

    assert token_and_namespace() == ("Bearer of-the-pod", "ci")
    write_kubeconfig(
        tmp_path / ".kube/config", fake_api.cluster | {"certificate-authority": "../ca.crt"}, {"token": "of-home"}
    )
    assert token_and_namespace() == ("Bearer of-home", "ci")
    assert "no such file" in troupe("get", prefix=in_pod, env=os.environ | {"KUBECONFIG": "typo"}).stderr


@pytest.mark.parametrize(
    ("cluster", "user", "more", "words"),
    [
        ({}, {}, {"current-context": ""}, "has no current-context"),
        ({}, {}, {"clusters": []}, "has no cluster 'only'"),
        ({}, {}, {"users": [{"name": "x"}, {"name": "x"}]}, "defines 'x' twice"),
        ({"server": ""}, {}, {}, "has no server"),
        ({"proxy-url": "ftp://localhost"}, {}, {}, "not ftp"),
        ({"certificate-authority": "absent.crt"}, {}, {}, "absent.crt"),
        ({}, {"token": ["hunter2"]}, {}, "users.0.user.token"),
        ({}, {"auth-provider": {"name": "azure"}}, {}, "'azure' is not supported"),
        ({}, {"exec": {"command": "no-such-plugin", "installHint": "see the wiki"}}, {}, "see the wiki"),
        ({}, {"exec": {"command": "echo", "args": ["hunter2"]}}, {}, "printed no ExecCredential"),
        ({}, {"exec": {"command": "true", "interactiveMode": "Always"}}, {}, "needs a terminal"),
    ],
)
def test_a_kubeconfig_that_cannot_work_says_why(fake_api, tmp_path, cluster, user, more, words):
    with pytest.raises(NoClusterError, match=words) as raised:
        call_with_troupe(str(write_kubeconfig(tmp_path / "config", fake_api.cluster | cluster, user, **more)))
    assert "hunter2" not in str(raised.value)


def test_the_operators_watches_use_the_same_cluster_and_proxy_as_its_calls(stack, socks, tmp_path):
    api = stack.api
    cluster = {"server": api.access.host.replace("127.0.0.1", "behind.test"), "tls-server-name": "localhost"}
    cluster |= {"certificate-authority": api.access.ssl_ca_cert, "proxy-url": socks.url}
    first = write_kubeconfig(tmp_path / "first", cluster, {"token": api.token})
    second = write_kubeconfig(tmp_path / "second", {"server": f"https://127.0.0.1:{free_port()}"}, {}, "other")
    stack.start(0, operator={"KUBECONFIG": f"{first}:{second}", "OPERATOR_NAMESPACE": stack.namespace})
    for _ in range(2):  # The operator may find the first Job by a list, so only the second proves that it watches.
        stack.wait(stack.job(), log=bool)
