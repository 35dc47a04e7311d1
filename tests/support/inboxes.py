"""HTTP and mail servers on loopback that record what Notifiers send, and a real Alertmanager that sends webhooks."""

import email
import email.policy
import json
import ssl
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from aiosmtpd.controller import Controller

from hack import tools
from hack.processes import Process, fetch, free_port, until

LOOPBACK = {"NOTIFY_ALLOWED_NETWORKS": "127.0.0.1/32"}


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes
    at: float
    status: int

    @property
    def json(self):
        return json.loads(self.body)


def server_context(tls):
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*tls)
    return context


class Inbox:
    """An HTTP server that records requests. `answers` maps a path prefix to a function that returns status and headers."""

    def __init__(self, cleanup, tls=None):
        self.requests, self.answers, self.released = [], {}, threading.Event()
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, wbufsize = "HTTP/1.1", -1

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                request = Received(self.path, dict(self.headers), body, time.time(), 200)
                answer = next((one for start, one in inbox.answers.items() if self.path.startswith(start)), None)
                request.status, headers = answer(request) if answer else (200, {})
                inbox.requests.append(request)
                self.send_response(request.status)
                for name, value in ({"Content-Length": 2} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"ok")
                while "Content-Length" in headers:  # This reply never ends.
                    self.wfile.write(bytes(2**16))

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", free_port()), Handler)
        server.handle_error = lambda *_: None
        if tls:
            server.socket = server_context(tls).wrap_socket(server.socket, server_side=True)
        self.address = f"127.0.0.1:{server.server_port}"
        self.url = f"http{'s' if tls else ''}://{self.address}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        for step in (server.server_close, server.shutdown, self.released.set):
            cleanup.callback(step)

    def hang(self, _):
        self.released.wait()
        return 200, {}

    def taken(self, start="/"):
        return [one for one in self.requests if one.path.startswith(start) and one.status == 200]

    def about(self, name, start="/"):
        """Returns the JSON bodies that were received about the object with this name."""
        return [one.json for one in self.taken(start) if one.json["data"]["name"] == name]

    def next(self, name, kind, start="/"):
        found = until(lambda: [one for one in self.about(name, start) if one["type"] == kind], f"{kind} for {name}", 90)
        return found[0]["data"]


class Mailbox:
    """A real SMTP server. It refuses recipients at refused.example permanently, and at full.example temporarily."""

    def __init__(self, cleanup, tls=None):
        self.mails = []
        (
            server := Controller(self, hostname="127.0.0.1", port=free_port(), ssl_context=tls and server_context(tls))
        ).start()
        cleanup.callback(server.stop)
        self.url = f"mailto://127.0.0.1:{server.port}?from=troupe@example.com&to=ops@example.com" + (
            "&mode=ssl" if tls else ""
        )

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address.endswith("@refused.example"):
            return "550 no such user"
        if address.endswith("@full.example"):
            return "452 no room"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


class Alertmanager:
    def __init__(self, stack, url, token):
        receiver = {"url": url, "http_config": {"authorization": {"credentials": token}}}
        route = {"receiver": "troupe", "group_by": ["alertname"], "group_wait": "0s"}
        config = {
            "route": route | {"group_interval": "1s", "repeat_interval": "1s"},
            "receivers": [{"name": "troupe", "webhook_configs": [receiver]}],
        }
        (path := stack.folder / "alertmanager.yaml").write_text(yaml.dump(config))
        address = f"127.0.0.1:{free_port()}"
        flags = f"--config.file={path} --storage.path={stack.folder}/alerts --web.listen-address={address} --cluster.listen-address="
        stack.started.append(
            Process(stack.folder / "alertmanager.log", [tools.program("prometheus-alertmanager"), *flags.split()])
        )
        self._url = f"http://{address}"
        until(lambda: fetch(f"{self._url}/-/ready")[0] == 200, "Alertmanager")

    def fire(self, *labels, **times):
        body = json.dumps([{"labels": one} | times for one in labels]).encode()
        assert fetch(f"{self._url}/api/v2/alerts", "POST", {"Content-Type": "application/json"}, body)[0] == 200
