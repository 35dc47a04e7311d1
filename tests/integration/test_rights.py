"""Checks that the rights on Launches are the same in Python as in the admission policy, with one table of cases.

The API server enforces the CEL rules in launch-policy.yaml. The command and the console repeat those rules in Python:
to refuse early, to hide buttons, and because the console acts with its own account, which the policy trusts.
No operator runs here. The test writes the Launch's status itself, and each attempt is a dry run.
"""

import asyncio

import pytest

from hack.kubernetes import RefusedError
from tests.support.launching import RBAC, Team
from tests.support.stack import Stack
from troupe_core import API_VERSION
from troupe_core.api import log_request
from troupe_core.api.launch import Launch
from troupe_core.client import logs
from troupe_core.client.launches import why_not_decide
from troupe_core.kube.client import ApiError, path
from troupe_web.screens.launches import may_abort, may_launch

# The Launch belongs to `launcher`, and runs the workflow Template `outer`. Two steps wait for approval: the approval
# step `go`, on which `decided` has decided already, and the step `run`, whose Template `inner` has its own approval.
# Each row is a user, their verbs on `outer`, their verbs on `inner`, and what they may do.
CASES = [
    ("launcher", "get launch approve", "approve", "launch abort reject-go reject-run read-output read-preview"),
    ("colleague", "get launch", "", "launch read-output"),
    ("approver", "approve", "approve", "abort approve-go reject-go approve-run reject-run read-output read-preview"),
    ("decided", "approve", "approve", "abort approve-run reject-run read-output read-preview"),
    ("outer-only", "approve", "", "abort approve-go reject-go read-output"),
    ("inner-only", "", "get launch approve", ""),
]


@pytest.fixture(scope="module")
def waiting(servers):
    """The namespace's admin, and the Launch that the table describes."""
    with Stack.open(servers) as stack:
        team = Team(stack, stack.user_env)
        for user, on_outer, on_inner, _ in CASES:
            rules = [{"resources": ["launches", "logrequests"], "verbs": ["get", "create", "patch"]}]
            for template, verbs in (("outer", on_outer), ("inner", on_inner)):
                if verbs:
                    rules.append({"resources": ["templates"], "resourceNames": [template], "verbs": verbs.split()})
            team.create("Role", user, f"{RBAC}/v1", rules=[rule | {"apiGroups": ["troupe.run"]} for rule in rules])
            last = team.bind(user, user, "Role")
        last.await_right("patch", "launches")
        team.launch("outer", name="waiting", by="launcher")
        job = {"job": "preview", "uid": "1", "log": {"service": "logs", "namespace": team.namespace, "key": ""}}
        steps = [{"name": "go"}, {"name": "run", "template": "inner", "preview": job}]
        status = {"steps": [step | {"reason": "WaitingForApproval"} for step in steps]}
        team.api.call("PATCH", path("launches", team.namespace, "waiting", "status"), {"status": status})
        team.person("decided").decide("waiting", "go")
        yield team, Launch(team.get("waiting", "launches"))


class PersonSession:
    """The part of a client's session that the Python rules use. It asks the API server for the person's RBAC."""

    def __init__(self, person):
        self._person, self._answers = person, {}

    def in_namespace(self, _namespace):
        return self

    async def get_username(self):
        return self._person.name

    async def may(self, *right):
        if right not in self._answers:
            self._answers[right] = self._person.may(*right)
        return self._answers[right]


async def ask_python(person, launch):
    session = PersonSession(person)
    allowed = {"launch": await may_launch(session, "outer"), "abort": await may_abort(session, launch)}
    for step in launch.steps:
        for verb in ("approve", "reject"):
            allowed[f"{verb}-{step.name}"] = not await why_not_decide(session, launch, step, approve=verb == "approve")
    try:
        claim = (await logs.authorize(session, logs.step_logs(launch, launch.steps[1])[0])).claim
    except ApiError:
        claim = None
    return allowed | {"read-output": bool(claim), "read-preview": bool(claim and claim.previews_of)}


def ask_api_server(person, launch):
    def accepts(method, plural, name, body):
        try:
            person.api.call(method, f"{path(plural, person.namespace, name)}?dryRun=All", body)
        except RefusedError as refusal:
            # A malformed request, or one that RBAC refuses, must not pass for a refusal by the rules under test.
            assert any(words in str(refusal) for words in ("denied request", "their own", "Duplicate"))
            return False
        return True

    spec = {"templateRef": {"name": "outer"}, "by": person.name}
    new_launch = {"apiVersion": API_VERSION, "kind": Launch.kind, "metadata": {"name": "new"}, "spec": spec}
    allowed = {
        "launch": accepts("POST", "launches", "", new_launch),
        "abort": accepts("PATCH", "launches", launch.name, {"spec": {"abort": True}}),
    }
    for step in launch.steps:
        for verb in ("approve", "reject"):
            decision = {"step": step.name, "by": person.name, "approve": verb == "approve", "comment": "new"}
            change = {"spec": {"decisions": [*launch.body["spec"]["decisions"], decision]}}
            allowed[f"{verb}-{step.name}"] = accepts("PATCH", "launches", launch.name, change)
    for action, previews_of in (("read-output", None), ("read-preview", "inner")):
        claim = log_request.LogRequestSpec(launch_namespace=person.namespace, template="outer", previews_of=previews_of)
        allowed[action] = accepts("POST", "logrequests", "", log_request.manifest("claim", claim))
    return allowed


@pytest.mark.parametrize(("user", "expected"), [(case[0], case[3]) for case in CASES], ids=[case[0] for case in CASES])
def test_python_and_the_admission_policy_allow_the_same_actions(waiting, user, expected):
    team, launch = waiting
    person = team.person(user)
    in_cel, in_python = ask_api_server(person, launch), asyncio.run(ask_python(person, launch))
    assert {action for action, is_allowed in in_cel.items() if is_allowed} == set(expected.split())
    assert in_python == in_cel
