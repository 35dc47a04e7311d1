"""Installs and drives the Helm chart on the cluster that KUBECONFIG names, for the end-to-end tests and benchmarks."""

import contextlib
import itertools
import json
import os
import secrets
import shlex
import subprocess
import threading
from functools import cached_property
from pathlib import Path

import yaml

from hack import tools
from hack.kubernetes import ROOT, Api, RefusedError
from hack.processes import until
from tests.support import guides
from tests.support.cluster_servers import GalaxyPod, GitPod, ManagedHost
from tests.support.plays import shell
from tests.support.stack import User
from troupe_core.kube.client import path
from troupe_core.values.sizes import parse_quantity

CHART = ROOT / "charts" / "troupe"
OPERATORS = "app.kubernetes.io/component=operator"
SHARED_ROLES = ("troupe-launcher", "troupe-approver")
# A memfd's memory counts for no process, so the kernel then kills the container's largest process, which is the RTE.
FILL_MEMORY = (
    """python -c 'import os; hoard = os.memfd_create("hoard"); [os.write(hoard, bytes(2**16)) for _ in range(2**14)]'"""
)
CLUSTER_ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
CLUSTER_WIDE = (
    CLUSTER_ROLES,
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
)


def memory_limit(part):
    """Returns the chart's default memory limit for a component, in MiB."""
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    return parse_quantity(values[part]["resources"]["limits"]["memory"]) / 2**20


def output(program, *arguments, check=True, **options):
    result = subprocess.run([tools.program(program), *map(str, arguments)], capture_output=True, text=True, **options)
    assert not (check and result.returncode), result.stderr
    return result.stdout if check else result


def helm_args():
    return shlex.split(os.environ.get("HELM_ARGS", ""))


def includes(values, wanted):
    """Returns whether these Helm values have all of the wanted ones."""
    if isinstance(values, dict) and isinstance(wanted, dict):
        return all(includes(values.get(name), value) for name, value in wanted.items())
    return values == wanted


def create_namespace(api, name, standard="restricted"):
    labels = {"pod-security.kubernetes.io/enforce": standard}
    api.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})


class Release(User):
    """One Helm release in a namespace of its own, which enforces the restricted Pod Security Standard."""

    @classmethod
    @contextlib.contextmanager
    def installed(cls, folder):
        api = Api(Path(os.environ.get("KUBECONFIG", "~/.kube/config")).expanduser())
        release = cls(api, f"troupe-e2e-{secrets.token_hex(2)}")
        release.folder, release.values, release.extra_namespaces = folder, {}, []
        (folder / "charts").symlink_to(CHART.parent)
        (folder / "examples").symlink_to(ROOT / "examples")
        create_namespace(api, release.namespace)
        had_shared_roles = any(map(release.cluster_role, SHARED_ROLES))
        try:
            release.notes = release.helm("install", {})
            release.values_of_helm_args = release.stored_values()
            yield release
        finally:
            release._remove(() if had_shared_roles else SHARED_ROLES)

    def _remove(self, shared_roles):
        """Deletes the namespaces and what the release has outside them, without waiting until they are gone."""
        own = [f"/api/v1/namespaces/{name}" for name in (self.namespace, *self.extra_namespaces)]
        own += [f"{CLUSTER_ROLES}/{name}" for name in shared_roles]
        for kind in CLUSTER_WIDE:
            found = self.api.call("GET", f"{kind}?labelSelector=app.kubernetes.io/name=troupe")["items"]
            own += [f"{kind}/{name}" for item in found if self.namespace in (name := item["metadata"]["name"])]
        for where in own:
            with contextlib.suppress(RefusedError):
                self.api.call("DELETE", where)

    def exists(self):
        return self.api.get(f"/api/v1/namespaces/{self.namespace}") is not None

    def helm(self, verb, values):
        """Runs `helm install` or `helm upgrade` with exactly these values, and those in HELM_ARGS."""
        self.values = values
        options = ["-n", self.namespace, "--wait", "--timeout=6m", *helm_args()]
        options += ["--reset-values"] if verb == "upgrade" else []
        options += [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
        return output("helm", verb, "troupe", CHART, *options)

    def stored_values(self):
        return json.loads(output("helm", "get", "values", "troupe", "-n", self.namespace, "-o", "json")) or {}

    def upgrade_to(self, values):
        """Upgrades the release unless it has these values already, and waits until the old pods are gone."""
        if values != self.values:
            self.helm("upgrade", values)
        self.replicas(values.get("runners", {}).get("default", {}).get("replicas", 2))
        operators = values.get("operator", {}).get("replicas", 1)
        until(lambda: len(self.pods(OPERATORS)) == operators, "the old operators to end", 120)

    def follow(self, page, replace=(), sections=None):
        """Follows a page of the manual with this release, and then reads the values that the page may have changed."""
        env = os.environ | {"PATH": tools.search_path()}
        replace = [("-n troupe ", f"-n {self.namespace} "), *replace]
        revisions = self._revisions()
        try:
            return guides.follow(page, self.folder, env, replace, sections=sections)
        finally:
            if self._revisions() != revisions:
                stored = self.stored_values().items()
                self.values = {name: value for name, value in stored if value != self.values_of_helm_args.get(name)}

    def _revisions(self):
        """Returns what identifies the release's revisions. That takes much less time than any call of Helm."""
        found = self.api.call("GET", f"{path('secrets', self.namespace)}?labelSelector=owner=helm,status=deployed")
        return [secret["metadata"]["uid"] for secret in found["items"]]

    def delete_troupe_resources(self):
        for namespace in (self.namespace, *self.extra_namespaces) if self.exists() else ():
            for plural in ("notifiers", "cronjobs", "launches", "templates", "jobs", "maintenancewindows"):
                self.api.call("DELETE", path(plural, namespace))

    @cached_property
    def team(self):
        """A namespace whose Jobs may use the release's default pool."""
        return self.other_namespace("team")

    @cached_property
    def green(self):
        """A namespace with a pool of its own that scales to zero."""
        return self.other_namespace("green")

    @cached_property
    def witness(self):
        return Witness(self)

    @cached_property
    def git(self):
        return GitPod(self)

    @cached_property
    def galaxy(self):
        return GalaxyPod(self)

    @cached_property
    def managed_host(self):
        return ManagedHost(self)

    def cluster_role(self, name):
        return self.api.get(f"{CLUSTER_ROLES}/{name}")

    def kubectl(self, *arguments):
        return output("kubectl", "-n", self.namespace, *arguments)

    def troupe(self, *arguments, check=True):
        return output("troupe", "-n", self.namespace, *arguments, check=check)

    def reserve_namespace(self, suffix):
        """Returns the name for another namespace, which is deleted together with the release."""
        self.extra_namespaces.append(name := f"{self.namespace}-{suffix}")
        return name

    def other_namespace(self, suffix, standard="restricted"):
        create_namespace(self.api, name := self.reserve_namespace(suffix), standard)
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
        """Adds up, over all operators, the metric series whose lines contain all of these words."""
        pods = self.pod_names("app.kubernetes.io/component=operator")
        pages = (self.api.get(path("pods", self.namespace, f"{pod}:8000", "proxy", "metrics")) or "" for pod in pods)
        lines = (line for page in pages for line in page.splitlines() if not line.startswith("#"))
        return sum(float(line.split()[-1]) for line in lines if all(word in line for word in wanted))

    def container(self, **fields):
        """Returns a container spec with Troupe's image that the restricted Pod Security Standard admits."""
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

    def _request(self, where):
        request = f'exec 3<>/dev/tcp/{self._address}/8000; printf "HEAD {where} HTTP/1.0\\r\\n\\r\\n" >&3; cat <&3'
        return f"bash -c '{request}'"

    def task(self, word):
        return shell(self._request(f"/?{word}"))

    def await_signal(self, name):
        """Returns a task that keeps its Job running until the test calls `signal` with this name."""
        return shell(f"until {self._request(f'/{name}')} | grep -q '200 OK'; do sleep 1; done")

    def signal(self, name):
        self._release.kubectl("exec", "witness", "--", "touch", f"/tmp/{name}")

    def words(self):
        log = self._release.api.call("GET", path("pods", self._release.namespace, "witness", "log"))
        return [line.split("HEAD /?")[1].split()[0] for line in log.splitlines() if "HEAD /?" in line]

    @contextlib.contextmanager
    def steady_stream(self, prefix, pause=1):
        """Keeps two short Jobs in flight. Afterwards, each must have succeeded and run exactly once."""
        release, names, stop = self._release, [], threading.Event()

        def feed():
            for number in itertools.count():
                names.append(release.job(self.task(f"{prefix}-{number}"), name=f"{prefix}-{number}"))
                if number:
                    release.ended(names[-2], seconds=300)
                if stop.wait(pause):
                    return

        (feeder := threading.Thread(target=feed)).start()
        try:
            yield names
        finally:
            stop.set()
            feeder.join()
        assert len(names) > 3
        for name in names:
            release.succeeded(name, seconds=300)
        assert sorted(word for word in self.words() if word.startswith(prefix)) == sorted(names)


def generated_secrets(release):
    return {name: release.get(name, "secrets")["data"] for name in ("troupe-keys", "troupe-rte-default")}
