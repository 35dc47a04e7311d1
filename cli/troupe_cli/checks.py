"""What `troupe doctor` looks at. Each finding that is not ok says how to mend it."""

import contextlib
import os
from collections.abc import AsyncIterator
from uuid import UUID

from troupe_core import API_VERSION, CANNOT_WRITE, NO_DATABASE, WRONG_LOG_KEY
from troupe_core.api import crds
from troupe_core.api.history import DROP_FROM, HOLD_FROM, MAKE_ROOM
from troupe_core.api.job import Job, LogAccess
from troupe_core.api.launch import Launch
from troupe_core.api.log_request import LogRequest
from troupe_core.api.runner import Runner
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.client import logs
from troupe_core.client.archive import Archive
from troupe_core.client.session import Session
from troupe_core.kube import policy
from troupe_core.kube.client import ApiError, path
from troupe_core.runtime.errors import NotUsableError
from troupe_core.values.sizes import memory_text
from troupe_core.values.wording import own_pool

Finding = tuple[str, str, str]
INSTALL = "helm install troupe charts/troupe"
AT_TROUPE_URL = LogAccess(service="", namespace="", key="")
OPERATOR_PODS = "-l app.kubernetes.io/name=troupe,app.kubernetes.io/component=operator"


async def findings(session: Session) -> AsyncIterator[Finding]:
    version = await session.kube.call("GET", "/version")
    yield "ok", "cluster", f"Kubernetes {version['gitVersion']} at {session.kube.server}"
    if not (served := await session.kube.get(f"/openapi/v3/apis/{API_VERSION}")):
        yield "FAIL", "CRDs", f"not installed: {INSTALL}"
        return
    yield (
        ("FAIL", "CRDs", crds.outdated(missing))
        if (missing := crds.missing_from(served))
        else ("ok", "CRDs", "current")
    )
    yield await _rights(session)
    if not missing and await session.may("create", Launch.plural):
        yield await _policy(session)
    access = await _log_service(session)
    # Without the right to look everywhere, finding no operator proves nothing.
    is_hidden = not access and not await session.may("list", "services", group="", everywhere=True)
    for finding in (of_operator := await _operator(session, access, is_hidden)):
        yield finding
    if of_operator[0][0] == "ok" and (output := await _launch_output(session, access or AT_TROUPE_URL)):
        yield output
    if space := await _space(session):
        yield space
    for finding in await _runners(session, access, is_hidden):
        yield finding


async def _rights(session: Session) -> Finding:
    namespace, verbs = session.namespace, ("get", "list", "watch", "create", "patch")
    if not (lacking := [verb for verb in verbs if not await session.may(verb, Job.plural)]):
        return "ok", "rights", f"you may read, run and abort Jobs in '{namespace}'"
    if "get" in lacking and await session.may("get", Launch.plural):
        return "ok", "rights", f"you may read Launches in '{namespace}', and no Jobs; troupe templates lists yours"
    grant = f"kubectl -n {namespace} create rolebinding NAME --clusterrole=edit --user=YOU"
    return (
        "FAIL" if "get" in lacking else "note",
        "rights",
        f"you may not {', '.join(lacking)} Jobs; an admin can run: {grant}",
    )


async def _policy(session: Session) -> Finding:
    try:
        if await policy.is_in_force(session.kube, session.namespace):
            return "ok", "policy", "it checks who launches and approves"
    except NotUsableError as unknown:
        return "note", "policy", str(unknown)
    return await _mark_for_policy(session), "policy", f"nothing launches, since {policy.MISSING}"


async def _mark_for_policy(session: Session) -> str:
    """A namespace without Templates needs nothing of what Launches need."""
    return "FAIL" if not await session.may("list", Template.plural) or await session.list(Template) else "note"


async def _log_service(session: Session) -> LogAccess | None:
    """From the status of a Job or a Launch, or failing that by the chart's labels."""
    with contextlib.suppress(ApiError):
        page = await session.kube.call("GET", path(Job.plural, session.namespace), query={"limit": 50})
        if seen := [job for job in map(Job, page["items"]) if job.status.log]:
            return max(seen, key=lambda job: job.metadata.creation_timestamp).status.log
    with contextlib.suppress(ApiError):
        page = await session.kube.call("GET", path(Launch.plural, session.namespace), query={"limit": 50})
        if told := [step.log for launch in map(Launch, page["items"]) for step in launch.steps if step.log]:
            return told[-1]
    for scope in (session.namespace, None):
        with contextlib.suppress(ApiError):
            async for service in session.kube.each(path("services", scope), "app.kubernetes.io/name=troupe"):
                if service["spec"]["ports"][0].get("name") == "logs":
                    metadata = service["metadata"]
                    return LogAccess(service=metadata["name"], namespace=metadata["namespace"], key="")
    return None


async def _operator(session: Session, access: LogAccess | None, is_hidden: bool) -> list[Finding]:
    if not access and not os.environ.get("TROUPE_URL"):
        if is_hidden:
            unseen = f"not checked: you may not list Services, and no Job in '{session.namespace}' names one yet"
            return [("note", "operator", unseen)]
        return [("FAIL", "operator", f"none found: {INSTALL}")]
    where = f"-n {access.namespace}" if access else "-A"
    answer = ""
    try:
        # With a key that opens nothing: the refusal shows who answered, and that the ledger was asked.
        probe = (access or AT_TROUPE_URL).model_copy(update={"key": "-"})
        await logs.ask(session, probe, ("jobs", str(UUID(int=0)), "events"), {})
    except ApiError as error:
        answer = str(error)
    if WRONG_LOG_KEY in answer:
        return [("ok", "operator", "it answers"), ("ok", "database", "the operator reaches it")]
    if CANNOT_WRITE in answer:
        mend = "Jobs wait and nothing is lost; give PostgreSQL more space"
        return [
            ("ok", "operator", "it answers"),
            ("FAIL", "database", f"{answer[answer.index(CANNOT_WRITE) :]}. {mend}"),
        ]
    if NO_DATABASE in answer:
        return [
            ("ok", "operator", "it answers"),
            ("FAIL", "database", f"{NO_DATABASE}; see why: kubectl {where} logs {OPERATOR_PODS}"),
        ]
    return [
        ("FAIL", "operator", f"{answer}; see: kubectl {where} describe pods {OPERATOR_PODS}"),
        ("note", "database", "unknown without the operator"),
    ]


async def _launch_output(session: Session, access: LogAccess) -> Finding | None:
    """None unless something keeps everyone, or this user, from proving a right to read the output of a Launch."""
    if not await session.may("get", Launch.plural):
        return None
    try:
        issued = await logs.ask(session, access, ("token",), {})
    except ApiError as error:
        if policy.MISSING_FOR_LOGS not in str(error):
            return None
        return await _mark_for_policy(session), "output", policy.MISSING_FOR_LOGS
    if await session.within(issued["namespace"]).may("create", LogRequest.plural):
        return None
    lacking = f"you may not create LogRequests in '{issued['namespace']}', and so cannot read the output of Launches"
    return await _mark_for_policy(session), "output", f"{lacking}; the chart's Role for the log port gives that right"


async def _space(session: Session) -> Finding | None:
    """None if the user may not read the History, or the operator does not answer."""
    with contextlib.suppress(ApiError):
        if archive := await Archive.find(session):
            space = await archive.ask("space", {})
            used = f"the ledger holds {memory_text(space['used'])}"
            if not space["limit"]:
                return "ok", "space", f"{used}, and LEDGER_SIZE sets no limit"
            share = space["used"] / space["limit"]
            state = f"{used} of {memory_text(space['limit'])} ({share:.0%})"
            if share <= DROP_FROM:
                return "ok", "space", state
            effect = "new Jobs wait" if share > HOLD_FROM else "archived output is dropped early"
            return "FAIL" if share > HOLD_FROM else "note", "space", f"{state}, so {effect}; {MAKE_ROOM}"
    return None


async def _admitting(session: Session, namespace: str) -> list[Runner] | None:
    """The Runners there that take the session's Jobs. None if the user may not see them."""
    try:
        found = [runner async for runner in session.kube.find_all(Runner, namespace)]
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return [one for one in found if {session.namespace, "*"} & {namespace, *(one.spec.allowed_namespaces or [])}]


async def _runners(session: Session, access: LogAccess | None, is_hidden: bool) -> list[Finding]:
    seen: dict[str, list[Runner] | None] = {}

    async def usable_in(namespace: str) -> list[Runner]:
        if namespace not in seen:
            seen[namespace] = await _admitting(session, namespace)
        return seen[namespace] or []

    homes = sorted({session.namespace, access.namespace if access else session.namespace})
    usable = [runner for namespace in homes for runner in await usable_in(namespace)]
    closed = {f"'{namespace}'" for namespace in homes if seen[namespace] is None}
    closed |= {"the operator's namespace"} if is_hidden else set()
    found = [*map(_runner, usable)]
    for zone, key in ((runner.name, runner.sources_from) for runner in usable if runner.sources_from):
        namespace = key.partition("/")[0]
        fetcher = next((one for one in await usable_in(namespace) if one.key == key and not one.sources_from), None)
        if fetcher and namespace not in homes:
            found.append(_runner(fetcher))
        elif not fetcher and seen[namespace] is not None:
            needed = f"it must exist, admit '{session.namespace}' and have no sourcesFrom itself"
            found.append(("FAIL", "sources", f"{zone}: the Runner '{key}' cannot fetch for it; {needed}"))
    if any(runner.spec.default for runner in usable):
        return found
    if closed:
        return [*found, ("note", "runner", f"not checked: you cannot see the Runners in {' or '.join(sorted(closed))}")]
    advice = f"no default Runner serves '{session.namespace}': {own_pool(session.namespace)}"
    return [*found, ("note" if usable else "FAIL", "runner", advice)]


def _runner(runner: Runner) -> Finding:
    name, namespace, (state, message) = runner.name, runner.namespace, runner.state
    if state == Reason.READY or (state == Reason.NO_REPLICAS and runner.spec.autoscaling):
        return "ok", "runner", f"{name}: {runner.status.ready_replicas} replicas, {runner.status.queued} queued"
    mend: dict[str, str] = {
        Reason.SUSPENDED: f"; troupe resume -n {namespace} runner/{name}",
        Reason.NO_REPLICAS: f"; see its RTEs: kubectl -n {namespace} describe pods -l troupe.run/runner={name}",
        Reason.DISCONNECTED: "; the RTE's log says why",
    }
    mark = "note" if state in (Reason.SUSPENDED, Reason.NOT_APPROVED) else "FAIL"
    return mark, "runner", f"{name}: {message}{mend.get(state, '')}"
