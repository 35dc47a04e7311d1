"""The servers that the end-to-end tests run in pods: git, Ansible Galaxy, and a host to manage over SSH.

Creating one does not wait for its pod, so that several can start at the same time.
"""

import inspect
import os
import shlex
from functools import cached_property

from tests.support import galaxy
from tests.support.remotes import new_key


class ServerPod:
    """A pod that serves one TCP port."""

    def __init__(self, owner, name, port, spec):
        self._owner, self._name = owner, name
        spec["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": port}, "periodSeconds": 1}
        owner.create("Pod", name, "v1", spec=spec)

    @cached_property
    def address(self):
        return self._owner.wait(self._name, "pods", containerStatuses=lambda found: found and found[0]["ready"])[
            "podIP"
        ]


class GitPod(ServerPod):
    """Serves git repositories. `source` is the one named `project`."""

    def __init__(self, release):
        serve = ["git", "daemon", "--export-all", "--base-path=/tmp"]
        super().__init__(release, "git", 9418, release.pod_spec(command=serve))

    def url(self, repository):
        return f"git://{self.address}/{repository}"

    @property
    def source(self):
        return {"git": {"url": self.url("project")}}

    def commit(self, files, repository="project"):
        assert self.address
        writes = (
            f"mkdir -p $(dirname {name}) && printf %s {shlex.quote(text)} >{name}" for name, text in files.items()
        )
        commit = "git -c user.name=Tests -c user.email=tests@troupe.example commit -q --allow-empty -m Change"
        enter = f"git init -q -b main /tmp/{repository} && cd /tmp/{repository}"
        script = " && ".join([enter, *writes, "git add .", commit, "git rev-parse HEAD"])
        return self._owner.kubectl("exec", "git", "--", "sh", "-c", script).strip()


class GalaxyPod(ServerPod):
    """Runs the tests' `GalaxyServer`."""

    def __init__(self, release):
        serve = "import os; GalaxyServer(os.environ['POD_IP'], 8000); threading.Event().wait()"
        env = [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
        spec = release.pod_spec(command=["python", "-c", inspect.getsource(galaxy) + serve], env=env)
        super().__init__(release, "galaxy", 8000, spec)

    @property
    def url(self):
        return f"http://{self.address}:8000"


class ManagedHost(ServerPod):
    """Runs sshd in HOST_IMAGE. The user `deploy` logs in with a key or a password, and sudo asks for that password."""

    password, passphrase = "a-password-to-log-in", "open sesame"
    START = """
        umask 077
        echo "$HOST_KEY" >/etc/ssh/ssh_host_ed25519_key
        echo "deploy:$PASSWORD" | chpasswd
        echo "$AUTHORIZED" >/etc/ssh/authorized && chmod 644 /etc/ssh/authorized
        exec /usr/sbin/sshd -D -e -o UsePAM=no -o AuthorizedKeysFile=/etc/ssh/authorized
    """

    def __init__(self, release):
        folder = release.folder
        self.key, host_key = new_key(folder / "login-key", self.passphrase), new_key(folder / "host-key")
        self._public_host_key = (folder / "host-key.pub").read_text()
        env = {"HOST_KEY": host_key, "PASSWORD": self.password, "AUTHORIZED": (folder / "login-key.pub").read_text()}
        container = {
            "name": "sshd",
            "image": os.environ["HOST_IMAGE"],
            "imagePullPolicy": release.container()["imagePullPolicy"],
            "command": ["sh", "-ec", self.START],
            "env": [{"name": name, "value": value} for name, value in env.items()],
        }
        # sshd and sudo need root, which the restricted Pod Security Standard forbids.
        spec = {"terminationGracePeriodSeconds": 0, "containers": [container]}
        super().__init__(release.other_namespace("hosts", "baseline"), "host", 22, spec)

    def inventory(self, *names):
        """Returns an inventory in which each of these names stands for this host."""
        variables = f"ansible_host={self.address} ansible_python_interpreter=python3"
        return {"inline": "".join(f"{name} {variables}\n" for name in names)}

    def login(self, *, with_key):
        """Returns the data of an SSH Secret."""
        proof = {"ssh-privatekey": self.key, "passphrase": self.passphrase} if with_key else {"password": self.password}
        return {"username": "deploy", "known_hosts": f"{self.address} {self._public_host_key}"} | proof
