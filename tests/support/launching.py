"""Test users who launch and approve, in a namespace of a local stack or of a real cluster."""

import itertools
import subprocess

import pytest

from hack import tools
from hack.kubernetes import RefusedError
from hack.processes import until
from tests.support.plays import playbook, say
from tests.support.stack import User
from troupe_core.api.states import FINAL_PHASES

RBAC = "rbac.authorization.k8s.io"
NUMBERS = itertools.count(1)


class Person(User):
    """A Kubernetes user with rights of their own, who acts through the API or through the `troupe` command."""

    def __init__(self, api, namespace, env, name):
        super().__init__(api.as_user(name), namespace)
        self.name, self._env = name, env

    def argv(self, *arguments):
        return [tools.program("troupe"), "--as", self.name, "-n", self.namespace, *map(str, arguments)]

    def troupe(self, *arguments, code=0, input=""):
        """Runs the command, asserts its exit code, and returns what it printed on stdout and stderr."""
        done = self.result(*arguments, input=input)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def result(self, *arguments, input=""):
        return subprocess.run(
            self.argv(*arguments), env=self._env, input=input, capture_output=True, text=True, timeout=200
        )

    def start(self, *arguments, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(self.argv(*arguments), env=self._env, text=True, **streams | options)

    def may(self, verb, resource, name=""):
        asked = {"namespace": self.namespace, "group": "troupe.run", "verb": verb, "resource": resource, "name": name}
        where = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return self.api.call("POST", where, {"spec": {"resourceAttributes": asked}})["status"]["allowed"]

    def await_right(self, *right):
        until(lambda: self.may(*right), f"{self.name} to have {right}")
        return self

    def launch(self, template, parameters=None, name=None, metadata=None, **spec):
        name, given = name or f"{template}-{next(NUMBERS)}", {"parameters": parameters} if parameters else {}
        self.create(
            "Launch", name, metadata=metadata, spec={"templateRef": {"name": template}, "by": self.name} | given | spec
        )
        return name

    def decide(self, name, step, approve=True, **more):
        before = self.get(name, "launches")["spec"].get("decisions", [])
        self.patch(name, "launches", decisions=[*before, {"step": step, "by": self.name, "approve": approve} | more])

    def outcome(self, name, seconds=150):
        """Waits until the Launch has ended, and returns its status."""
        return self.wait(name, "launches", seconds, phase=lambda phase: phase in FINAL_PHASES)

    def step(self, name, step, **expected):
        """Waits until the step's status has the expected values, and returns that status."""

        def find(steps):
            return next((one for one in steps or [] if one["name"] == step and one.items() >= expected.items()), None)

        return find(self.wait(name, "launches", 150, steps=find)["steps"])

    def wait_for_approval_request(self, name, step):
        """Waits until the step waits for approval, and returns its status."""
        return self.step(name, step, reason="WaitingForApproval")


class Team(Person):
    """The admin of a namespace, who creates its Templates and gives roles to the other people."""

    def __init__(self, user, env):
        self._admin_api = user.api
        super().__init__(user.api, user.namespace, env, "owner")
        self.api = user.api
        self.bind("owner", "cluster-admin")
        self.api = user.api.as_user("owner")
        self.await_right("create", "jobs")

    def person(self, name):
        return Person(self._admin_api, self.namespace, self._env, name)

    def bind(self, name, role, kind="ClusterRole"):
        subjects = [{"apiGroup": RBAC, "kind": "User", "name": name}]
        binding = f"{name}-{role}-{next(NUMBERS)}"
        self.create(
            "RoleBinding",
            binding,
            f"{RBAC}/v1",
            roleRef={"apiGroup": RBAC, "kind": kind, "name": role},
            subjects=subjects,
        )
        return self.person(name)

    def launcher(self, name):
        return self.bind(name, "troupe-launcher").await_right("launch", "templates")

    def approver(self, name):
        return self.bind(name, "troupe-approver").await_right("approve", "templates")

    def template(self, *tasks, name=None, job=None, **spec):
        name = name or f"template-{next(NUMBERS)}"
        usual = {} if "steps" in spec else {"job": {"playbook": playbook(*tasks or [say("hello")])} | (job or {})}
        self.create("Template", name, spec=usual | spec)
        return name

    def state(self, template, reason):
        """Waits until the Template's conditions have this reason, and returns their message."""
        status = self.wait(template, "templates", conditions=lambda found: found and found[0]["reason"] == reason)
        return status["conditions"][0]["message"]

    def jobs_of(self, launch):
        """Returns the Launch's Jobs that run tasks, without those that only record inputs."""
        own = (job for job in self.list() if job["metadata"].get("labels", {}).get("troupe.run/launch") == launch)
        return [job for job in own if not job["spec"].get("listHosts")]


def step(name, template, *after, **more):
    """Builds a workflow step, or an approval step if `template` is None. Each `after` is `name` or `name Condition`."""
    edges = [dict(zip(("step", "when"), edge.split(), strict=False)) for edge in after]
    runs = {"templateRef": {"name": template}} if template else {"approval": {}}
    return {"name": name} | runs | ({"after": edges} if edges else {}) | more


def phases(status):
    return {one["name"]: one["phase"] for one in status["steps"]}


def refusal(action, *arguments, **options):
    """Calls the action, which the API server must refuse, and returns the server's message."""
    with pytest.raises(RefusedError) as refused:
        action(*arguments, **options)
    return str(refused.value)
