"""The checks of `troupe doctor`: CRDs, rights, the admission policy, the operator, its database, Runners, Notifiers.

A finding that is not "ok" says how to fix the problem. The checks use the user's own rights, so whatever the user may
not see is reported as a note and not as a failure.
"""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import NamedTuple
from uuid import UUID

from troupe_core import API_VERSION, CANNOT_WRITE, NO_DATABASE, WRONG_LOG_KEY
from troupe_core.api import crds
from troupe_core.api.history import DROP_FROM, HOLD_FROM, MAKE_ROOM
from troupe_core.api.job import Job, LogAccess
from troupe_core.api.launch import Launch
from troupe_core.api.log_request import LogRequest
from troupe_core.api.notifier import Notifier
from troupe_core.api.runner import Runner
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.client import logs
from troupe_core.client.archive import Archive
from troupe_core.client.session import Session
from troupe_core.kube import policy
from troupe_core.kube.client import ApiError, path
from troupe_core.runtime.errors import NotUsableError
from troupe_core.values.phrases import counted, own_pool_advice
from troupe_core.values.sizes import format_quantity

INSTALL = "helm install troupe charts/troupe"
# This stands in for the operator's Service when none was found, since $TROUPE_URL then gives the address.
AT_TROUPE_URL = LogAccess(service="", namespace="", key="")
OPERATOR_PODS = "-l app.kubernetes.io/name=troupe,app.kubernetes.io/component=operator"


class Finding(NamedTuple):
    """One line of the output."""

    level: str
    """This is "ok", "note" or "FAIL". Only "FAIL" makes the command exit with 1."""
    subject: str
    text: str


async def run_checks(session: Session) -> AsyncIterator[Finding]:
    """Yield each finding as soon as it is known, since a check may have to wait for a timeout."""
    version = await session.kube.call("GET", "/version")
    yield Finding("ok", "cluster", f"Kubernetes {version['gitVersion']} at {session.kube.server}")
    if not (served := await session.kube.get(f"/openapi/v3/apis/{API_VERSION}")):
        yield Finding("FAIL", "CRDs", f"not installed: {INSTALL}")
        return
    missing = crds.find_missing_fields(served)
    yield Finding("FAIL", "CRDs", crds.explain_outdated(missing)) if missing else Finding("ok", "CRDs", "current")
    yield await _check_rights(session)
    if not missing and await session.may("create", Launch.plural):
        yield await _check_policy(session)
    access = await _find_log_service(session)
    # If the user may not list Services in all namespaces, finding no operator does not prove that there is none.
    is_hidden = not access and not await session.may("list", "services", group="", everywhere=True)
    for finding in (operator_findings := await _check_operator(session, access, is_hidden)):
        yield finding
    if operator_findings[0].level == "ok" and (output := await _check_launch_output(session, access or AT_TROUPE_URL)):
        yield output
    if space := await _check_space(session):
        yield space
    for finding in await _check_runners(session, access, is_hidden):
        yield finding
    if not missing and await session.may("list", Notifier.plural):
        for notifier in await session.list(Notifier):
            yield _check_notifier(notifier)


async def _check_rights(session: Session) -> Finding:
    namespace, verbs = session.namespace, ("get", "list", "watch", "create", "patch")
    if not (denied := [verb for verb in verbs if not await session.may(verb, Job.plural)]):
        return Finding("ok", "rights", f"you may read, run and abort Jobs in '{namespace}'")
    if "get" in denied and await session.may("get", Launch.plural):
        text = f"you may read Launches in '{namespace}', but not Jobs; troupe templates lists what you may launch"
        return Finding("ok", "rights", text)
    grant = f"kubectl -n {namespace} create rolebinding NAME --clusterrole=edit --user=YOU"
    text = f"you may not {', '.join(denied)} Jobs; an admin can run: {grant}"
    return Finding("FAIL" if "get" in denied else "note", "rights", text)


async def _check_policy(session: Session) -> Finding:
    """Check for the admission policy that verifies who launches and who approves. No Launch starts without it."""
    try:
        if await policy.checks_launches(session.kube, session.namespace):
            return Finding("ok", "policy", "the admission policy checks who launches and approves")
    except NotUsableError as error:
        return Finding("note", "policy", str(error))
    level = await _launch_problem_level(session)
    return Finding(level, "policy", f"nothing launches, since {policy.MISSING_FOR_LAUNCHES}")


async def _launch_problem_level(session: Session) -> str:
    """Return the level of a problem that only affects Launches. In a namespace without Templates it is just a note."""
    return "FAIL" if not await session.may("list", Template.plural) or await session.list(Template) else "note"


async def _find_log_service(session: Session) -> LogAccess | None:
    """Find the Service of the operator's log port in the status of a Job or a Launch, or else by its labels."""
    with contextlib.suppress(ApiError):
        page = await session.kube.call("GET", path(Job.plural, session.namespace), query={"limit": 50})
        if seen := [job for job in map(Job, page["items"]) if job.status.log]:
            return max(seen, key=lambda job: job.metadata.creation_timestamp).status.log
    with contextlib.suppress(ApiError):
        page = await session.kube.call("GET", path(Launch.plural, session.namespace), query={"limit": 50})
        if services := [step.log for launch in map(Launch, page["items"]) for step in launch.steps if step.log]:
            return services[-1]
    for scope in (session.namespace, None):
        with contextlib.suppress(ApiError):
            async for service in session.kube.list_items(path("services", scope), "app.kubernetes.io/name=troupe"):
                if service["spec"]["ports"][0].get("name") == "logs":
                    metadata = service["metadata"]
                    return LogAccess(service=metadata["name"], namespace=metadata["namespace"], key="")
    return None


async def _check_operator(session: Session, access: LogAccess | None, is_hidden: bool) -> list[Finding]:
    """Check that the operator answers and can use its database. The first finding is always about the operator."""
    if not access and not os.environ.get("TROUPE_URL"):
        if is_hidden:
            text = f"not checked: you may not list Services, and no Job in '{session.namespace}' names one yet"
            return [Finding("note", "operator", text)]
        return [Finding("FAIL", "operator", f"none found: {INSTALL}")]
    where = f"-n {access.namespace}" if access else "-A"
    answer = ""
    try:
        # Ask for output with an invalid key. The operator checks keys in the database, so its error tests both.
        probe = (access or AT_TROUPE_URL).model_copy(update={"key": "-"})
        await logs.get_with_key(session, probe, ("jobs", str(UUID(int=0)), "events"), {})
    except ApiError as error:
        answer = str(error)
    if WRONG_LOG_KEY in answer:
        level, database = "ok", "the operator reaches it"
    elif CANNOT_WRITE in answer:
        fix = "Jobs wait and nothing is lost; give PostgreSQL more space"
        level, database = "FAIL", f"{answer[answer.index(CANNOT_WRITE) :]}. {fix}"
    elif NO_DATABASE in answer:
        level, database = "FAIL", f"{NO_DATABASE}; see why: kubectl {where} logs {OPERATOR_PODS}"
    else:
        failure = Finding("FAIL", "operator", f"{answer}; see: kubectl {where} describe pods {OPERATOR_PODS}")
        return [failure, Finding("note", "database", "unknown without the operator")]
    return [Finding("ok", "operator", "it answers"), Finding(level, "database", database)]


async def _check_launch_output(session: Session, access: LogAccess) -> Finding | None:
    """Check that the user can read the output of Launches. Return None if there is no problem to report.

    A reader gets a token from the operator, and proves their rights by creating a LogRequest for it. That needs both
    the admission policy and the right to create LogRequests.
    """
    if not await session.may("get", Launch.plural):
        return None
    try:
        issued = await logs.get_with_key(session, access, ("token",), {})
    except ApiError as error:
        if policy.MISSING_FOR_LOGS not in str(error):
            return None
        return Finding(await _launch_problem_level(session), "output", policy.MISSING_FOR_LOGS)
    if await session.in_namespace(issued["namespace"]).may("create", LogRequest.plural):
        return None
    problem = f"you may not create LogRequests in '{issued['namespace']}', and so cannot read the output of Launches"
    fix = "the chart's Role for the log port gives that right"
    return Finding(await _launch_problem_level(session), "output", f"{problem}; {fix}")


async def _check_space(session: Session) -> Finding | None:
    """Check how full the database is. Return None if the user may not read the History, or the operator is down."""
    with contextlib.suppress(ApiError):
        if archive := await Archive.find(session):
            space = await archive.query_endpoint("space", {})
            used = f"the database holds {format_quantity(space['used'])}"
            if not space["limit"]:
                return Finding("ok", "space", f"{used}, and LEDGER_SIZE sets no limit")
            share = space["used"] / space["limit"]
            state = f"{used} of {format_quantity(space['limit'])} ({share:.0%})"
            if share <= DROP_FROM:
                return Finding("ok", "space", state)
            effect = "new Jobs wait" if share > HOLD_FROM else "archived output is dropped early"
            return Finding("FAIL" if share > HOLD_FROM else "note", "space", f"{state}, so {effect}; {MAKE_ROOM}")
    return None


async def _list_usable_runners(session: Session, namespace: str) -> list[Runner] | None:
    """Return the Runners in `namespace` that accept the user's Jobs, or None if the user may not list them."""
    try:
        found = [runner async for runner in session.kube.find_all(Runner, namespace)]
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return [one for one in found if {session.namespace, "*"} & {namespace, *(one.spec.allowed_namespaces or [])}]


async def _check_runners(session: Session, access: LogAccess | None, is_hidden: bool) -> list[Finding]:
    """Check each Runner that the user's Jobs can use, and that one of them is the default.

    Those are looked for in the user's namespace and in the operator's. A Runner with `sourcesFrom` has another Runner
    fetch its git sources, so that one is checked too.
    """
    seen: dict[str, list[Runner] | None] = {}

    async def usable_in(namespace: str) -> list[Runner]:
        if namespace not in seen:
            seen[namespace] = await _list_usable_runners(session, namespace)
        return seen[namespace] or []

    namespaces = sorted({session.namespace, access.namespace if access else session.namespace})
    usable = [runner for namespace in namespaces for runner in await usable_in(namespace)]
    unreadable = {f"'{namespace}'" for namespace in namespaces if seen[namespace] is None}
    unreadable |= {"the operator's namespace"} if is_hidden else set()
    found = [*map(_check_runner, usable)]
    for name, key in ((runner.name, runner.sources_from) for runner in usable if runner.sources_from):
        namespace = key.partition("/")[0]
        fetcher = next((one for one in await usable_in(namespace) if one.key == key and not one.sources_from), None)
        if fetcher and namespace not in namespaces:
            found.append(_check_runner(fetcher))
        elif not fetcher and seen[namespace] is not None:
            needed = f"it must exist, allow the namespace '{session.namespace}' and have no sourcesFrom itself"
            found.append(Finding("FAIL", "sources", f"{name}: the Runner '{key}' cannot fetch for it; {needed}"))
    if any(runner.spec.default for runner in usable):
        return found
    if unreadable:
        text = f"not checked: you cannot see the Runners in {' or '.join(sorted(unreadable))}"
        return [*found, Finding("note", "runner", text)]
    advice = f"no default Runner serves '{session.namespace}': {own_pool_advice(session.namespace)}"
    return [*found, Finding("note" if usable else "FAIL", "runner", advice)]


def _check_runner(runner: Runner) -> Finding:
    name, namespace, (state, message) = runner.name, runner.namespace, runner.state
    image_advice = f"check runners.{name}.executionEnvironment in the chart's values"
    # An autoscaled Runner is healthy at zero replicas.
    is_scaled_to_zero = state == Reason.NO_REPLICAS and runner.spec.autoscaling
    if is_scaled_to_zero and runner.status.engine_error:
        # This is no failure, because the image may have been replaced since.
        return Finding("note", "runner", f"{name}: {message}; {image_advice}")
    failing = [member for member in runner.status.members or [] if member.engine_error]
    if state == Reason.READY and failing:
        # The old replicas go on working while a rollout of a wrong image is stuck.
        problem = f"the replica {failing[0].id} cannot run Ansible: {failing[0].engine_error}"
        return Finding("FAIL", "runner", f"{name}: {problem}; {image_advice}")
    if state == Reason.READY or is_scaled_to_zero:
        text = f"{name}: {counted(runner.status.ready_replicas or 0, 'replica')}, {runner.status.queued} queued"
        return Finding("ok", "runner", text)
    fixes: dict[str, str] = {
        Reason.SUSPENDED: f"; troupe resume -n {namespace} runner/{name}",
        Reason.NO_REPLICAS: f"; see its RTEs: kubectl -n {namespace} describe pods -l troupe.run/runner={name}",
        Reason.ENGINE_UNAVAILABLE: f"; {image_advice}",
        Reason.DISCONNECTED: "; the RTE's log says why",
    }
    level = "note" if state in (Reason.SUSPENDED, Reason.NOT_APPROVED) else "FAIL"
    return Finding(level, "runner", f"{name}: {message}{fixes.get(state, '')}")


def _check_notifier(notifier: Notifier) -> Finding:
    """A Notifier that is not ready fails the check, because nobody hears of failed Jobs while its messages wait."""
    (state, message), pending = notifier.state, notifier.status.pending
    text = f"{notifier.name}: {message}" + (f"; {counted(pending, 'message')} waiting" if pending else "")
    if state == Reason.READY:
        return Finding("ok", "notifier", text)
    level = "note" if state == Reason.TEMPLATE_FAILED or not notifier.is_seen else "FAIL"
    return Finding(level, "notifier", f"{text}; try: troupe notify test -n {notifier.namespace} {notifier.name}")
