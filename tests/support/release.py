"""The chart, installed on the cluster that KUBECONFIG names."""

import contextlib
import json
import os
import secrets
import shlex
import subprocess
from pathlib import Path

import yaml

from hack import tools
from hack.kubernetes import ROOT, Api
from hack.processes import until
from tests.support.plays import shell
from tests.support.stack import User
from troupe_core.kube.client import path
from troupe_core.values.sizes import memory_bytes

CHART = ROOT / "charts" / "troupe"
OPERATORS = "app.kubernetes.io/component=operator"
SHARED_ROLES = ("troupe-launcher", "troupe-approver")
CLUSTER_WIDE = ("clusterrole", "clusterrolebinding", "validatingadmissionpolicybinding", "validatingadmissionpolicy")


def memory_limit(part):
    """The chart's default, in MiB."""
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    return memory_bytes(values[part]["resources"]["limits"]["memory"]) / 2**20


def output(program, *arguments, check=True, **options):
    result = subprocess.run([tools.program(program), *map(str, arguments)], capture_output=True, text=True, **options)
    assert not (check and result.returncode), result.stderr
    return result.stdout if check else result


def restricted_namespace(api, name):
    api.call(
        "POST",
        "/api/v1/namespaces",
        {"metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )


class Release(User):
    @classmethod
    @contextlib.contextmanager
    def installed(cls, folder):
        api = Api(Path(os.environ.get("KUBECONFIG", "~/.kube/config")).expanduser())
        release = cls(api, f"troupe-e2e-{secrets.token_hex(2)}")
        release.folder, release.values, release.extra_namespaces = folder, {}, []
        restricted_namespace(api, release.namespace)
        had_shared_roles = any(map(release.cluster_role, SHARED_ROLES))
        try:
            release.notes = release.helm("install")
            yield release
        finally:
            for name in (release.namespace, *release.extra_namespaces):
                output("kubectl", "delete", "namespace", name, "--wait=false", check=False)
            for kind in CLUSTER_WIDE:
                names = output("kubectl", "get", kind, "-l", "app.kubernetes.io/name=troupe", "-o", "name").split()
                if own := [name for name in names if release.namespace in name]:
                    output("kubectl", "delete", *own, check=False)
            if not had_shared_roles:
                output("kubectl", "delete", "clusterrole", *SHARED_ROLES, check=False)

    def helm(self, verb="upgrade", namespace=None, values=None, **changes):
        """Changes add up over upgrades. In their names, __ stands for a dot."""
        self.values |= {name.replace("__", "."): value for name, value in changes.items()}
        given = [f"--set-json={name}={json.dumps(value)}" for name, value in (values or self.values).items()]
        common = [
            "-n",
            namespace or self.namespace,
            "--wait",
            "--timeout=6m",
            *shlex.split(os.environ.get("HELM_ARGS", "")),
        ]
        return output("helm", verb, "troupe", CHART, *common, *given)

    def cluster_role(self, name):
        return self.api.get(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{name}")

    def kubectl(self, *arguments):
        return output("kubectl", "-n", self.namespace, *arguments)

    def troupe(self, *arguments, check=True):
        return output("troupe", "-n", self.namespace, *arguments, check=check)

    def other_namespace(self, suffix):
        self.extra_namespaces.append(name := f"{self.namespace}-{suffix}")
        restricted_namespace(self.api, name)
        return User(self.api, name)

    def pods(self, selector):
        return self.api.call("GET", f"{path('pods', self.namespace)}?labelSelector={selector}")["items"]

    def pod_names(self, selector):
        return {pod["metadata"]["name"] for pod in self.pods(selector)}

    def replicas(self, count, runner="default"):
        return self.wait(
            runner, "runners", seconds=300, readyReplicas=count, members=lambda found: len(found or []) == count
        )

    def metric(self, wanted):
        """The sum, over the operators, of the series that contain all these words."""
        pods = self.pod_names("app.kubernetes.io/component=operator")
        pages = (self.api.get(path("pods", self.namespace, f"{pod}:8000", "proxy", "metrics")) or "" for pod in pods)
        lines = (line for page in pages for line in page.splitlines() if not line.startswith("#"))
        return sum(float(line.split()[-1]) for line in lines if all(word in line for word in wanted))

    def container(self, **fields):
        """One that the restricted standard admits, with Troupe's image."""
        (model,) = self.get("troupe-operator", "deployments")["spec"]["template"]["spec"]["containers"]
        return {key: model[key] for key in ("name", "image", "imagePullPolicy", "securityContext")} | fields

    def pod_spec(self, **container):
        security = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        volumes = [{"name": "tmp", "emptyDir": {}}]
        container = self.container(volumeMounts=[{"name": "tmp", "mountPath": "/tmp"}], **container)
        return {
            "securityContext": security,
            "terminationGracePeriodSeconds": 0,
            "containers": [container],
            "volumes": volumes,
        }

    def describe(self):
        commands = (
            ("get", "pods,troupe", "-o", "wide"),
            ("logs", "-l", "app.kubernetes.io/name=troupe", "--prefix", "--tail=25"),
        )
        return "\n".join(output("kubectl", "-n", self.namespace, *command, check=False).stdout for command in commands)


class Witness:
    """A web server outside Troupe, whose log tells how often each playbook ran."""

    def __init__(self, release):
        self._release = release
        release.create(
            "Pod", "witness", "v1", spec=release.pod_spec(command=["python", "-m", "http.server", "-d", "/tmp"])
        )
        self._address = release.wait("witness", "pods", phase="Running")["podIP"]
        until(lambda: release.api.get(path("pods", release.namespace, "witness:8000", "proxy") + "/"), "the witness")

    def task(self, word):
        request = f'exec 3<>/dev/tcp/{self._address}/8000; printf "HEAD /?{word} HTTP/1.0\\r\\n\\r\\n" >&3; cat <&3'
        return shell(f"bash -c '{request}'")

    def words(self):
        log = self._release.api.call("GET", path("pods", self._release.namespace, "witness", "log"))
        return [line.split("HEAD /?")[1].split()[0] for line in log.splitlines() if "HEAD /?" in line]


class GitPod:
    """Serves one repository."""

    def __init__(self, release):
        self._release = release
        serve = "git init -q -b main /tmp/project && exec git daemon --export-all --base-path=/tmp"
        ready = {"tcpSocket": {"port": 9418}, "periodSeconds": 1}
        release.create("Pod", "git", "v1", spec=release.pod_spec(command=["sh", "-c", serve], readinessProbe=ready))
        status = release.wait("git", "pods", containerStatuses=lambda found: found and found[0]["ready"])
        self.source = {"git": {"url": f"git://{status['podIP']}/project"}}

    def commit(self, files):
        writes = (f"printf %s {shlex.quote(text)} >{name}" for name, text in files.items())
        commit = "git -c user.name=Tests -c user.email=tests@troupe.example commit -q -m Change"
        script = " && ".join(["cd /tmp/project", *writes, "git add .", commit, "git rev-parse HEAD"])
        return self._release.kubectl("exec", "git", "--", "sh", "-c", script).strip()


def generated(release):
    return {name: release.get(name, "secrets")["data"] for name in ("troupe-keys", "troupe-rte-default")}
