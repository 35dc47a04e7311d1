"""Builds Launches, and adds approvals and rejections to them.

A Template describes what may be run and with which parameters. A Launch is one execution of a Template.
"""

import asyncio
import secrets
from typing import Any

from troupe_core import API_VERSION, GROUP
from troupe_core.api.launch import Decision, Launch
from troupe_core.api.launch_steps import StepStatus
from troupe_core.api.parameter import Parameter
from troupe_core.api.resource import Body
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.client.session import Session
from troupe_core.launching.definitions import inventory_names
from troupe_core.launching.parameters import Values, enforced_choices, keep_allowed
from troupe_core.runtime.errors import DeclinedError

# With one of these reasons, a Launch or a step waits for its start time, for a maintenance window or for its turn.
HELD_REASONS = (Reason.WAITING_FOR_START_TIME, Reason.OUTSIDE_WINDOW, Reason.WAITING_FOR_LOCK)


async def find_templates_named_in_roles(session: Session) -> list[Template]:
    """Finds the Templates of a user whose Roles grant only certain ones, by `resourceNames`.

    Such a user may not list Templates, but may ask the API server for their own RBAC rules, which hold the names.
    """
    url_path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
    rules = (await session.kube.call("POST", url_path, {"spec": {"namespace": session.namespace}}))["status"]
    names = {
        name
        for rule in rules["resourceRules"]
        if {GROUP, "*"} & {*rule.get("apiGroups", [])} and {Template.plural, "*"} & {*rule.get("resources", [])}
        if {"get", "*"} & {*rule["verbs"]}
        for name in rule.get("resourceNames", [])
    }
    found = await asyncio.gather(*(session.kube.find(Template, session.namespace, name) for name in sorted(names)))
    return [*filter(None, found)]


def choices_of(template: Template, parameter: Parameter) -> list[Any] | None:
    """Returns the choices outside which a client refuses a value. Hosts are not among them: see `host_lists`."""
    return enforced_choices(parameter, template.found_choices)


def offered_inventories(template: Template) -> list[str]:
    """Returns the Inventories that the Template names, and those that it lets a launcher choose."""
    spec = template.body["spec"]
    chooser = None if template.spec_error else template.inventory_parameter
    return [*inventory_names(spec.get("job", {})), *map(str, (chooser and chooser.listed_choices) or ())]


def launch_name(template: Template, suffix: str) -> str:
    return f"{template.name[: Launch.name_limit - len(suffix) - 1].rstrip('.-')}-{suffix}"


async def new_launch(session: Session, template: Template, given: Values, name: str | None, **spec: object) -> Body:
    """Builds a Launch's manifest, with its secret parameters and files encrypted.

    The name is chosen here rather than by `generateName`, because each secret is encrypted for that one name.
    """
    name, by = name or launch_name(template, secrets.token_hex(3)), await session.get_username()
    sent = dict(given)
    for secret in (one for one in given if template.parameters[one].is_encrypted):
        # The cryptography library is slow to import, and most Launches have no secret.
        from troupe_core.security.secret_parameters import ParameterScope, encrypt

        scope = ParameterScope(template.namespace, name, by, secret)
        sent[secret] = encrypt(template.status.key or {}, scope, given[secret])
    spec = {"templateRef": {"name": template.name}, "by": by, "parameters": sent or None} | spec
    return {
        "apiVersion": API_VERSION,
        "kind": Launch.kind,
        "metadata": {"name": name, "namespace": template.namespace},
        "spec": {field: value for field, value in spec.items() if value is not None},
    }


def why_not_resumable(earlier: Launch) -> str | None:
    """Returns the rest of a sentence that starts with the Launch's name, or None if the Launch can be resumed."""
    if not earlier.is_final:
        return "has not ended"
    if not earlier.steps:
        return "never began"
    return "has succeeded" if earlier.status.phase == Phase.SUCCEEDED else None


def resumes_field(earlier: Launch, *, failed_hosts_only: bool, latest: bool) -> Body:
    """Returns `spec.resumes` for a Launch that resumes the earlier one."""
    if failed_hosts_only and latest:
        raise DeclinedError(
            "a step cannot run at the newest commit on only its failed hosts, which would go on with the state of the"
            " earlier commit; choose one of the two"
        )
    chosen = {"failedHostsOnly": failed_hosts_only, "latest": latest}
    return {"name": earlier.name} | {name: True for name, is_chosen in chosen.items() if is_chosen}


def has_branches_left(earlier: Launch) -> bool:
    """Whether a step that has not succeeded reads a git repository, so that a newer commit could matter to a resume."""
    return any(one.repository for step in earlier.steps if not step.has_succeeded for one in step.checkouts)


def earlier_values(template: Template, earlier: Launch, *, resume: bool) -> tuple[Values, set[str]]:
    """Returns an earlier Launch's parameter values, and the names of its secrets and files, which only it can decrypt.

    To `resume`, the values are those in its status, which include the defaults. Otherwise they are those in its spec.
    """
    sent, shown = earlier.spec.parameters or {}, earlier.status.parameters or {}
    secret_now = {name for name, one in template.parameters.items() if one.is_encrypted}
    # The status of an admitted Launch omits secrets and describes files, so this also finds what was encrypted then.
    hidden = secret_now | {name for name in sent if earlier.steps and shown.get(name) != sent[name]}
    values = {name: value for name, value in (shown if resume else sent).items() if name not in hidden}
    return values, hidden & sent.keys()


def reusable_values(template: Template, earlier: Launch, *, resume: bool) -> tuple[Values, set[str]]:
    """Returns the earlier Launch's values that can be used again, and the names of those that the user must give anew.

    The latter are its secrets and files, and the values that the Template no longer allows.
    """
    values, secret_names = earlier_values(template, earlier, resume=resume)
    outdated = (values.keys() & template.parameters.keys()) - keep_allowed(template, values).keys()
    return {name: value for name, value in values.items() if name not in outdated}, secret_names | outdated


async def why_not_decide(session: Session, launch: Launch, step: StepStatus, *, approve: bool) -> str | None:
    """Returns why the user may not approve, or reject, this approval step, or None if they may.

    The admission policy enforces the same rules. Checking first gives a clear message before anything is sent.
    """
    me = await session.get_username()
    if approve and me == launch.spec.by:
        return "nobody approves their own Launch"
    if any((decision.step, decision.by) == (step.name, me) for decision in launch.spec.decisions or []):
        return f"you have already decided on '{step.name}': {step.message}"
    # The user needs the right on the Launch's Template, on each workflow between that and the step, and on the step's.
    launched = launch.spec.template_ref.name
    for template in dict.fromkeys((launched, *(step.within or ()), step.template or launched)):
        if not await session.may("approve", Template.plural, template):
            advice = "" if approve else "; its launcher can abort it"
            return f"you may not approve or reject the Template {template}{advice}"
    return None


async def add_decision(session: Session, launch: Launch, decision: Decision) -> Launch:
    """Appends an approval or a rejection to the Launch's spec, retrying after a conflict."""
    uid = launch.uid
    while launch.uid == uid:
        decisions = [*launch.body["spec"].get("decisions", []), decision.model_dump(exclude_none=True)]
        if body := await session.kube.patch(launch.body, {"spec": {"decisions": decisions}}):
            return Launch(body)
        launch = await session.get(Launch, launch.name, launch.namespace)
    raise DeclinedError(f"the Launch '{launch.name}' was deleted, and another has its name")
