"""A real sshd and a real git server on loopback, for tests of logins and of git sources."""

import base64
import getpass
import hashlib
import http.server
import json
import os
import socket
import ssl
import subprocess
import sysconfig
import threading

from hack import tools
from hack.certificates import write_certificate
from hack.processes import Process, free_port

CRLF = b"\r\n"
LOGIN_PASSWORD, BECOME_PASSWORD, GIT_PASSWORD = "login's pass word", "become-password", "git/pass@word"


def new_key(path, passphrase=""):
    subprocess.run(
        [tools.program("ssh-keygen"), "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", path], check=True
    )
    return path.read_text()


class Sshd:
    """An sshd with fresh keys.

    When the tests run as root, it gets a mount namespace with its own /etc/passwd, so that its accounts can have
    passwords. `has_accounts` says whether that is so.
    """

    def __init__(self, stack, more_ports=0, settings="", become_password=BECOME_PASSWORD):
        """`more_ports`, at most 15, adds ports that stand for further hosts. `settings` override sshd's others."""
        self._become_password = become_password
        self.port = free_port()
        self.ports = [self.port, *(free_port() for _ in range(more_ports))]
        self.folder = folder = stack.folder / f"sshd-{self.port}"
        folder.mkdir()
        self.has_accounts = os.getuid() == 0 and subprocess.call(["unshare", "--mount", "true"]) == 0
        self.user = "deploy" if self.has_accounts else getpass.getuser()
        new_key(folder / "host")
        self.key, self.locked_key = new_key(folder / "key"), new_key(folder / "locked", "open sesame")
        self.stranger_key = new_key(folder / "stranger")
        names = ",".join(f"[127.0.0.1]:{port}" for port in self.ports)
        self.known_hosts = f"{names},[localhost]:{self.port} {(folder / 'host.pub').read_text()}"
        (folder / "authorized").write_text((folder / "key.pub").read_text() + (folder / "locked.pub").read_text())
        (folder / "gitconfig").write_text("[safe]\ndirectory = *\n")
        (folder / "config").write_text(
            settings
            + "".join(f"ListenAddress 127.0.0.1:{port}\n" for port in self.ports)
            + f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/authorized\n"
            f"PidFile none\nStrictModes no\nUsePAM no\nMaxStartups 100\nPermitOpen 127.0.0.1:{self.port} localhost:{self.port}\n"
            f"Subsystem sftp internal-sftp\nSetEnv GIT_CONFIG_GLOBAL={folder}/gitconfig\n"
        )
        argv = [tools.program("sshd"), "-D", "-e", "-f", folder / "config"]
        if "PerSourcePenalties".lower() in subprocess.run([*argv, "-G"], capture_output=True, text=True).stdout:
            argv += ["-o", "PerSourcePenalties=no"]  # Newer servers would block loopback after a test's failed logins.
        if self.has_accounts:
            argv = ["unshare", "--mount", "sh", "-ec", self._make_accounts() + 'exec "$@"', "-", *argv]
        elif os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        stack.started.append(server := Process(folder / "sshd.log", argv))
        server.await_that(self._listens, "sshd")
        self.output = server.output

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _make_accounts(self):
        """Writes the account files, and returns shell commands that mount them in the namespace."""
        passwd, shadow = "root:x:0:0::/root:/bin/sh\nsshd:x:23455:65534::/run/sshd:/usr/sbin/nologin\n", ""
        for uid, name, password in ((23456, "deploy", LOGIN_PASSWORD), (23457, "app", self._become_password)):
            (home := self.folder / name).mkdir()
            os.chown(home, uid, uid)
            hashed = subprocess.check_output(["openssl", "passwd", "-6", "-stdin"], input=password, text=True).strip()
            passwd += f"{name}:x:{uid}:{uid}::{home}:/bin/sh\n"
            shadow += f"{name}:{hashed}:19000:0:99999:7:::\n"
        (self.folder / "passwd").write_text(passwd)
        (self.folder / "shadow").write_text(shadow)
        mounts = (f"mount --bind {self.folder}/{name} /etc/{name}; " for name in ("passwd", "shadow"))
        return "".join(mounts) + "mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/sshd /run/empty; "

    def inventory(self, extra=""):
        return {
            "inline": f"target ansible_host=127.0.0.1 ansible_port={self.port} ansible_python_interpreter=/usr/bin/python3 {extra}\n"
        }

    def login(self, **changes):
        """Returns the data of an SSH Secret that works, with `changes` applied. None removes a key."""
        data = {"ssh-privatekey": self.key, "username": self.user, "known_hosts": self.known_hosts} | changes
        return {key: value for key, value in data.items() if value is not None}


class GitServer:
    """Serves repositories with `git http-backend` over HTTPS with a password, and answers Git LFS downloads."""

    def __init__(self, stack):
        self.root = root = stack.folder / "git"
        root.mkdir()
        certificate, key = write_certificate(root, "server")
        self.login = {"username": "builder", "password": GIT_PASSWORD + "\n", "ca.crt": certificate.read_text()}
        self.requests = requests = []
        self.large_files = {}
        answer_lfs = self._answer_lfs

        class Backend(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if (
                    self.headers["Authorization"]
                    != "Basic " + base64.b64encode(f"builder:{GIT_PASSWORD}".encode()).decode()
                ):
                    self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                    return
                requests.append((self.path, body))
                if (answer := answer_lfs(self.path, body)) is not None:
                    head = f"HTTP/1.0 200 OK\r\nContent-Type: application/vnd.git-lfs+json\r\nContent-Length: {len(answer)}"
                    self.wfile.write(head.encode() + CRLF * 2 + answer)
                    return
                where, _, query = self.path.partition("?")
                env = {
                    "GIT_PROJECT_ROOT": str(root),
                    "GIT_HTTP_EXPORT_ALL": "1",
                    "PATH_INFO": where,
                    "QUERY_STRING": query,
                }
                env |= {"REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers.get("Content-Type", "")}
                env |= {
                    "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                    "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
                }
                answer = subprocess.run(
                    [tools.program("git"), "http-backend"], input=body, env=env, capture_output=True
                ).stdout
                status = (
                    answer.split(b"\r\n")[0].removeprefix(b"Status: ") if answer.startswith(b"Status") else b"200 OK"
                )
                self.wfile.write(
                    b"HTTP/1.0 "
                    + status
                    + f"\r\nContent-Length: {len(answer.partition(CRLF * 2)[2])}\r\n".encode()
                    + answer
                )

            do_POST = do_GET

        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Backend)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.cleanup.callback(server.shutdown)
        self.url = f"https://127.0.0.1:{server.server_port}"

    def large_file(self, content):
        """Stores a file for Git LFS, and returns the pointer file to commit in its place."""
        self.large_files[name := hashlib.sha256(content).hexdigest()] = content
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize {len(content)}\n"

    def _answer_lfs(self, path, body):
        """Answers a request to Git LFS's batch API or for a file's content. Returns None for other requests."""
        if not path.endswith("/info/lfs/objects/batch"):
            return self.large_files.get(path.removeprefix("/large/"))
        found = [
            wanted | {"actions": {"download": {"href": f"{self.url}/large/{wanted['oid']}"}}}
            if wanted["oid"] in self.large_files
            else wanted | {"error": {"code": 404, "message": "no such object"}}
            for wanted in json.loads(body)["objects"]
        ]
        return json.dumps({"objects": found}).encode()

    def fetches(self, repository):
        """Returns how many times the repository has been fetched."""
        return sum(where.startswith(f"/{repository}/") and b"command=fetch" in body for where, body in self.requests)

    def git(self, repository, *arguments):
        env = {"PATH": tools.search_path(), "HOME": str(self.root), "GIT_CONFIG_NOSYSTEM": "1"}
        identity = ["-c", "user.name=Tests", "-c", "user.email=tests@troupe.example", "-c", "init.defaultBranch=main"]
        return subprocess.check_output(
            ["git", *identity, *arguments], cwd=self.root / repository, env=env, text=True
        ).strip()

    def commit(self, repository, files, branch=None):
        (folder := self.root / repository).mkdir(exist_ok=True)
        self.git(repository, "init", "-q")
        if branch:
            self.git(repository, "checkout", "-q", "-B", branch)
        write_files(folder, files)
        self.git(repository, "add", "--", *files)
        self.git(repository, "commit", "-q", "-m", "Change")
        return self.git(repository, "rev-parse", "HEAD")


def write_files(folder, files):
    """Writes files by their relative names. A value that is a Path becomes a symlink to it."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, os.PathLike):
            path.symlink_to(content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


# This is the `env` with which a Job selects Mitogen's own strategy, as in docs/reference/performance.md.
MITOGEN = [
    {"name": "ANSIBLE_STRATEGY", "value": "mitogen_linear"},
    {"name": "ANSIBLE_STRATEGY_PLUGINS", "value": f"{sysconfig.get_path('purelib')}/ansible_mitogen/plugins/strategy"},
]
